"""Labels and weights: their checks, and the way between Python's classes and a run's names for them."""

import numbers
import sys
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from . import _columns, _frames
from ._columns import Column
from ._native import Error

# Numbers with fractions may be classes, as ratings are, if they are this few and each comes again on average.
_MOST_FRACTIONS = 20


def vector(values: Any, rows: int, argument: str) -> np.ndarray:
    """One value for each row."""
    array = np.asarray(_frames.as_array(values))
    if array.shape == (rows, 1):
        category = getattr(sys.modules.get("sklearn.exceptions"), "DataConversionWarning", UserWarning)
        warnings.warn(f"A column-vector {argument} was passed when a 1d array was expected", category, 2)
        return array[:, 0]
    if array.shape != (rows,):
        raise Error(
            f"{argument} should be a 1d array with a value for each of {rows} rows, not {array.shape}"
        )
    return array


def amounts(values: np.ndarray, argument: str) -> np.ndarray:
    try:
        if values.dtype.kind in "cmM":
            raise TypeError(f"found {values.dtype}")
        found = values.astype(np.float64, copy=False)
    except (TypeError, ValueError) as error:
        raise Error(f"{argument} must hold real numbers: {error}") from None
    if not (is_finite := np.isfinite(found)).all():
        raise Error(f"{argument} contains NaN or infinity, first at position {is_finite.argmin()}")
    return found


def weights(values: Any, rows: int, argument: str) -> np.ndarray:
    spread = np.full(rows, values) if isinstance(values, numbers.Real) else values
    found = amounts(vector(spread, rows, argument), argument)
    if (found < 0).any() or not found.any():
        raise Error(f"{argument} may not have a negative weight, nor may every weight be zero")
    return found


def distinct(labels: np.ndarray, argument: str) -> tuple[np.ndarray, np.ndarray]:
    """The labels that occur, in order and in their own dtype, and each row's position among them."""
    try:
        codes = None
        if labels.dtype == object:
            codes, found = _columns.factorize(labels)
            labels = np.fromiter(found, object, len(found))
        classes, positions = np.unique(labels, return_inverse=True)
    except TypeError as error:
        raise Error(
            f"Unknown label type: the labels in {argument} cannot be put in order ({error})"
        ) from None
    if (codes is not None and (codes < 0).any()) or any(map(_columns.is_missing, classes[-1:])):
        raise Error(f"{argument} contains NaN, or another missing label")
    return classes, positions if codes is None else positions[codes]


def check_classes(classes: np.ndarray, rows: int, argument: str) -> None:
    has_fractions = any(
        isinstance(label, float | np.floating) and not label.is_integer() for label in classes
    )
    if has_fractions and (len(classes) > min(_MOST_FRACTIONS, rows // 2) or np.inf in map(abs, classes)):
        raise Error(f"Unknown label type: {argument} is continuous, and needs a Regressor")
    if len(classes) < 2:
        raise Error(f"{argument} has only {len(classes)} class, but a classifier needs at least two")


def column(labels: np.ndarray, classes: np.ndarray, names: Sequence[str], argument: str) -> Column:
    """The labels under the run's `names` for the `classes`."""
    found, codes = distinct(labels, argument)
    # A class that has come from a file is known by its name alone.
    known = {**{name: at for at, name in enumerate(names)}, **{label: at for at, label in enumerate(classes)}}
    positions = [
        known.get(label, known.get(name)) for label, name in zip(found, to_names(found), strict=True)
    ]
    if None in positions:
        raise Error(
            f"{argument} has the label {to_names(found)[positions.index(None)]!r}, which is not a class"
        )
    return _columns.categories(np.array(positions, np.int32)[codes], _columns.texts(names))


def to_names(classes: np.ndarray) -> list[str]:
    """The classes as a CSV file would spell them."""

    def name(label: Any) -> str:
        if isinstance(label, float | np.floating) and label.is_integer():
            return str(int(label))
        return label.decode(errors="backslashreplace") if isinstance(label, bytes) else str(label)

    return [name(label) for label in classes]


def from_names(names: list[str]) -> np.ndarray:
    """Classes from their names: booleans or numbers if all are spelled as such."""
    if sorted(name.lower() for name in names) == ["false", "true"]:
        return np.array([name.lower() == "true" for name in names])
    for dtype in (np.int64, np.float64):
        try:
            found = np.array(names, str).astype(dtype)
        except (ValueError, OverflowError):
            continue
        if to_names(found) == names and np.isfinite(found).all():
            return found
    return np.array(names, object)
