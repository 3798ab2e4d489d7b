"""Joins an estimator's `X`, `y` and `sample_weight` into the one table that the trainer reads."""

import dataclasses
import os
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from . import _columns, _frames, _labels, _native, _options
from ._columns import Column, Spaced
from ._frames import Frame
from ._model import Model
from ._native import Error


@dataclasses.dataclass
class Part:
    """The training rows or the evaluation rows. A path has its labels and weights in it."""

    table: Frame | str
    labels: np.ndarray | None = None
    weights: np.ndarray | None = None
    # The names that the label's and the weight's columns have, if they have any.
    label: str | None = None
    weight: str | None = None

    def native(
        self, label: str | None, weight: str | None, encode: Callable[[Any], Column | Spaced]
    ) -> _native.Rows:
        """The rows, with their labels and weights in columns of these names."""
        if isinstance(self.table, str):
            return _native.Rows.path(self.table)
        if taken := {label, weight} & self.table.columns.keys():
            raise Error(
                f"{self.table.argument} has a column {taken.pop()!r}, which is the label's or the weight's"
            )
        added = {str(label): encode(self.labels)}
        if self.weights is not None and weight is not None:
            added[weight] = _columns.column(self.weights)
        return dataclasses.replace(self.table, columns={**self.table.columns, **added}).native()


def part(X: Any, y: Any, weights: Any, prefix: str = "") -> Part:
    """`y` and `weights` are values, or the names of columns in `X`. `prefix` starts what messages call them."""
    if _frames.is_path(X):
        if not all(isinstance(each, str | None) for each in (y, weights)):
            raise TypeError(f"with a path as {prefix}X, `y` and `sample_weight` are the names of its columns")
        return Part(os.fspath(X), label=y, weight=weights)
    X = _frames.in_memory(X)
    table = _frames.frame(X, f"{prefix}X")
    if y is None:
        raise Error(f"training requires {prefix}y to be passed, but the target y is None")
    if table.rows == 0:
        raise Error(f"{prefix}X has no rows")

    def take(values: Any) -> tuple[Any, str | None]:
        if not isinstance(values, str):
            name = getattr(values, "name", None)
            return values, name if isinstance(name, str) and name.strip() else None
        if table.columns.pop(values, None) is None:
            raise Error(f"{prefix}X has no column {values!r}")
        return X[values], values

    (labels, label), (weights, weight) = take(y), take(weights)
    if weights is not None:
        weights = _labels.weights(weights, table.rows, f"{prefix}sample_weight")
    return Part(table, _labels.vector(labels, table.rows, f"{prefix}y"), weights, label, weight)


def evaluation_part(eval_set: Any, train: Part, label: str | None) -> Part:
    """From a path, `(X, y)` or `(X, y, sample_weight)`. Other libraries take a list of such, so one will do."""
    given = eval_set[0] if isinstance(eval_set, list) and len(eval_set) == 1 else eval_set
    if _frames.is_path(given):
        return Part(os.fspath(given))
    if not isinstance(given, tuple) or len(given) not in (2, 3):
        raise TypeError("`eval_set` must be one tuple (X, y) or (X, y, sample_weight), or a path")
    found = part(given[0], label if given[1] is None else given[1], [*given, None][2], "eval_set's ")
    if found.weights is not None and train.weights is None and train.weight is None:
        if isinstance(train.table, str):
            raise Error("`eval_set` has weights, so `sample_weight` must name the training data's too")
        train.weights = np.ones(train.table.rows)
    return found


def line_up(
    train: Part, scored: Part | None, earlier: Model | None, model: str
) -> tuple[str | None, str | None]:
    """Gives the frames the model's names for their columns, and chooses those of the label and the weight."""
    label, weight = (None, None) if earlier is None else (earlier._label, earlier._weight)
    if scored is not None and isinstance(scored.table, Frame):
        if earlier is not None:
            scored.table = earlier._lined_up(scored.table)
        elif isinstance(train.table, str):
            if train.label is None:
                raise Error("beside an `eval_set` in memory, `y` must name the path's column of labels")
        else:
            scored.table = scored.table.lined_up(
                list(train.table.columns), train.table.goes_by, model
            )
    if isinstance(train.table, str):
        return train.label or label, train.weight or weight
    if earlier is not None:
        train.table = earlier._lined_up(train.table)
    elif train.table.rows == 1:
        raise Error("X has 1 sample, but a new model needs more to learn its columns from")
    label = label or train.table.free_name(train.label or "label")
    if train.weights is None:
        return label, None
    wanted = train.weight if train.weight not in (None, label) else None
    return label, weight or train.table.free_name(wanted or f"{label}_weight")


def with_named_columns(options: Mapping[str, Any], X: Any) -> dict[str, Any]:
    """The options with text for each number that stands for a column: a frame's label, or a position from 0."""
    labels = list(getattr(X, "column_names", None) or getattr(X, "columns", []))

    def named(value: Any) -> Any:
        if _options.is_list(value):
            return [named(each) for each in value]
        if not isinstance(value, int | np.integer):
            return value
        position = labels.index(value) if value in labels else int(value)
        # The command line counts from 1, and takes a name before a number.
        return (
            labels[position]
            if position < len(labels) and isinstance(labels[position], str)
            else str(position + 1)
        )

    return {name: named(value) if name in _options.OF_COLUMNS else value for name, value in options.items()}
