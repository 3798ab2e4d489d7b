"""A trained model, from a run's folder or from exports."""

import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from . import _frames, _labels, _native, _options, _running, _tensors
from ._files import Files, scratch
from ._frames import Frame
from ._native import Error

# The sections of `oarlock eval --help` whose options decide how a model is loaded. The rest are for its data.
_LOADING = ("Places", "GPUs", "Sparse table")


def loading_options(options: Mapping[str, Any]) -> dict[str, Any]:
    known = _options.keywords("eval")
    return {
        name: value for name, value in options.items() if name in known and known[name].heading in _LOADING
    }


def reading_keywords() -> set[str]:
    return {name for name, option in _options.keywords("eval").items() if option.heading not in _LOADING}


class Model:
    """A trained model, as `load` gives it. It can be pickled, and used from several threads and after `fork`.

    Attributes:
        classes_: The classes, in the order of `predict_proba`'s columns. Empty for a model of amounts.
        summary_: What `oarlock train --json` printed. Empty for an export.
    """

    def __init__(self, files: Sequence[Files], options: Mapping[str, Any]) -> None:
        self._files, self._options = list(files), dict(options)
        self._loaded: tuple[list[str], _native.Model] | None = None
        # How errors call it.
        self._name = "Model"
        described = json.loads(files[-1].description)
        ((self._kind, reads),) = described["model"]["input"].items()
        columns = reads["columns"] if self._kind == "table" else {"names": []}
        self._label, self._weight = (
            None if columns.get(role) is None else columns["names"][columns[role]]
            for role in ("label", "weight")
        )
        roles = (columns.get("label"), columns.get("weight"))
        self._names: list[str] = [name for at, name in enumerate(columns["names"]) if at not in roles]
        has_names = columns.get("has_header") and self._names != _frames.numbered(range(len(self._names)))
        # A run does not tell whether its names were made up. The estimator that has trained it knows better.
        self._went_by: _frames.GoesBy = "names" if has_names else "positions"
        self.summary_: dict[str, Any] = described.get("summary", {})
        self._class_names = _native.class_names(json.dumps(described["model"]))
        self.classes_: np.ndarray = _labels.from_names(self._class_names)

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_loaded": None}

    @property
    def n_features_in_(self) -> int:
        """The number of the training table's columns, without the label and the weight."""
        if not self._names:
            raise AttributeError("the model was not trained on a table")
        return len(self._names)

    @property
    def feature_names_in_(self) -> np.ndarray:
        """Those columns' names."""
        if self._went_by != "names":
            raise AttributeError("the training data's columns had no names")
        return np.array(self._names, object)

    @property
    def feature_importances_(self) -> np.ndarray:
        """Each column's share of the loss that is added when the columns are shuffled, one at a time."""
        rises = {each["column"]: each["value"] for each in self.summary_.get("importances", [])}
        if not rises or not self._names:
            raise AttributeError(
                "importances need a table's rows that were not trained on: give an `eval_set`"
            )
        shares = np.array([max(rises.get(name, 0.0), 0.0) for name in self._names])
        return shares / (shares.sum() or 1.0)

    def predict(self, X: Any, *, output: str | None = None, **options: Any) -> np.ndarray:
        """Each row's likeliest class, or its amount.

        Args:
            X: A frame, an array or a path. A model that was trained on tensors takes a dict of them.
            output: The name of an ONNX model's output, which is then given as it stands.
            **options: The options of `oarlock predict` on a file's format.
        """
        values = self._values(X, output, options)
        if output is None and len(self.classes_):
            return np.asarray(self.classes_[values.argmax(axis=1)])
        return values[:, 0].copy() if values.shape[1] == 1 else values.copy()

    def predict_proba(self, X: Any, **options: Any) -> np.ndarray:
        """Each row's probability of each of `classes_`. It takes what `predict` does."""
        if not len(self.classes_):
            raise Error("the model has no classes, and so no probabilities: call `predict`")
        values = self._values(X, None, options)
        # They were rounded to 32 bits one by one.
        return np.asarray(values / values.sum(axis=1, keepdims=True))

    def evaluate(self, data: Any, **options: Any) -> dict[str, Any]:
        """The scores that `oarlock eval` gives for a frame or a path that has the label's column.

        Args:
            **options: `group`, and the options on a file's format.
        """
        if self._files[0].is_export:
            raise Error("an export does not tell which rows it was trained on: evaluate the run instead")
        rows, words = self._rows(data, "data", by_name=True), self._reading(options, "evaluate")
        summary = _running.run(lambda job: self._on_places().evaluate(job, rows, words), {})
        return dict(json.loads(summary)["eval"])

    def save(self, folder: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Writes the run's folder as `oarlock train --out` does, but without checkpoints.

        Other files there are left alone. An earlier run is replaced only with `overwrite`.
        """
        if self._files[0].is_export:
            raise Error("an export lacks what training needs, so it cannot be saved as a run")

        def copy(_: _native.Job) -> None:
            with scratch() as temporary:
                _native.copy_run(self._files[0].lay_out(temporary / "run"), Path(folder), bool(overwrite))

        _running.run(copy, {"out": "folder"})

    def _reading(self, options: Mapping[str, Any], caller: str) -> list[str]:
        known = reading_keywords()
        _options.check_known(options, known if caller == "evaluate" else known - {"group"}, caller)
        return _options.words("eval", options)

    def _on_places(self, folders: Sequence[Path] = ()) -> _native.Model:
        """The model on its places. It is loaded again after `fork`, a pickle or a change of the options."""
        words, loaded = _options.words("eval", self._options), self._loaded
        if loaded is None or loaded[0] != words or loaded[1].process != os.getpid():
            if not folders:
                with scratch() as temporary:
                    return self._on_places(
                        [it.lay_out(temporary / str(at)) for at, it in enumerate(self._files)]
                    )
            self._loaded = loaded = words, _native.Model(folders, self._files[-1].is_export, words)
        return loaded[1]

    def _lined_up(self, table: Frame) -> Frame:
        return table.lined_up(self._names, self._went_by, self._name) if self._names else table

    def _rows(self, data: Any, argument: str, by_name: bool = False) -> _native.Rows:
        if _frames.is_path(data):
            return _native.Rows.path(os.fspath(data))
        if self._kind == "tensors":
            if not isinstance(data, Mapping):
                raise TypeError(f"the model was trained on tensors, so `{argument}` must be a dict of them")
            return _tensors.native(_tensors.arrays(data, argument), argument)
        table = _frames.frame(data, argument)
        return (table if by_name else self._lined_up(table)).native()

    def _values(self, data: Any, output: str | None, options: Mapping[str, Any]) -> np.ndarray:
        words = self._reading(options, "predict")
        values, count = _running.run(
            lambda job: self._on_places().predict(job, self._rows(data, "X"), words, output), {"data": "X"}
        )
        return np.frombuffer(values, np.float64).reshape(count, -1)


def read(folders: Sequence[Path], options: Mapping[str, Any]) -> Model:
    """Loads the model at once, so that a fault in its files shows here, under their own names."""
    are_exports = len(folders) > 1 or (folders[0] / "export.json").exists()
    words, files = _options.words("eval", options), [Files(folder) for folder in folders]
    native = _native.Model(folders, are_exports, words)
    if not all(held.are_still_in(folder) for held, folder in zip(files, folders, strict=True)):
        raise Error(f"{folders[-1]} was replaced while it was read: load it again")
    model = Model(files, options)
    model._loaded = words, native
    return model


def load(folder: str | os.PathLike[str], *deltas: str | os.PathLike[str], **options: Any) -> Model:
    """Opens a run, or an export and then its deltas in order.

    The model does not need the folders afterwards.

    Args:
        folder: What `save`, `oarlock train` or `oarlock export` has written.
        *deltas: What `oarlock export --delta` has written for the runs that followed.
        **options: The options of `oarlock predict` on places and the sparse table, such as `threads=1`.
    """
    _options.check_known(options, loading_options(_options.keywords("eval")), "load")
    folders = [Path(each) for each in (folder, *deltas)]
    for each in folders:
        each.stat()
    return _running.run(lambda _: read(folders, options), {})
