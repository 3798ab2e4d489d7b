"""`Classifier` and `Regressor`, by scikit-learn's conventions."""

from __future__ import annotations

import inspect
import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from . import _columns, _frames, _labels, _model, _native, _options, _running, _supervised, _training
from ._base import BaseEstimator, ClassifierMixin, NotFittedError, RegressorMixin
from ._columns import Column, Spaced
from ._files import Files, scratch
from ._model import Model
from ._native import Error
from ._supervised import Part

if TYPE_CHECKING:
    from typing_extensions import Self

# An estimator trains in its own process, so it meets no ranks. Its classes come from `y`.
_LEFT_OUT = ("rendezvous", "bind", "classes")
_OPTIONS = {name: option for name, option in _options.keywords("train").items() if name not in _LEFT_OUT}
_PARAMETERS = [*_OPTIONS, "random_state", "progress"]
_ARGUMENTS = {"data": "X", "eval_data": "eval_set", "weight": "sample_weight", "label": "y"}


class _Estimator(BaseEstimator):
    _fitted: Model
    history_: _training.History

    def __init__(self, **options: Any) -> None:
        _options.check_known(options, _PARAMETERS, type(self).__name__)
        vars(self).update(dict.fromkeys(_PARAMETERS), **options)

    # scikit-learn and `help` find the parameters here.
    __init__.__signature__ = inspect.Signature(  # type: ignore[attr-defined]
        [
            inspect.Parameter("self", inspect.Parameter.POSITIONAL_OR_KEYWORD),
            *(inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None) for name in _PARAMETERS),
        ]
    )

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()  # type: ignore[misc]
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return "_fitted" in vars(self)

    def _trained(self) -> Model:
        if not self.__sklearn_is_fitted__():
            raise NotFittedError(f"This {type(self).__name__} instance is not fitted yet: call `fit` first")
        self._fitted._options = _model.loading_options(vars(self))
        return self._fitted

    def _file_options(self, X: Any) -> dict[str, Any]:
        names = _model.reading_keywords() - {"group"} if _frames.is_path(X) else ()
        return {name: vars(self).get(name) for name in names}

    @property
    def n_features_in_(self) -> int:
        """The number of columns in the training data's `X`."""
        return self._trained().n_features_in_

    @property
    def feature_names_in_(self) -> np.ndarray:
        """Their names, if they had any."""
        return self._trained().feature_names_in_

    @property
    def feature_importances_(self) -> np.ndarray:
        """Each column's share of the loss that is added when the columns are shuffled, one at a time."""
        return self._trained().feature_importances_

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None, *, eval_set: Any = None) -> Self:
        """Trains a new model.

        Args:
            X: A frame of pandas, Polars or Arrow, an array, or the path of a file or folder.
            y: The labels, or the name of their column in `X`. A path takes only a name, and can do without.
            sample_weight: A weight for each row, or the name of their column.
            eval_set: `(X, y)`, `(X, y, sample_weight)` or a path. Its scores are in `history_`.
        """
        return self._train(X, y, sample_weight, eval_set, {}, None, None)

    def predict(self, X: Any) -> np.ndarray:
        """Each row's prediction. Columns are found by name, or by position if either side has no names."""
        return self._trained().predict(X, **self._file_options(X))

    def save(self, folder: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Writes a run's folder for `oarlock.load` and the command line. Other files there are left alone."""
        self._trained().save(folder, overwrite=overwrite)

    def _train_on(self, X: Any, y: Any, weights: Any, eval_set: Any, classes: Any) -> Self:
        # Each call is a stretch of one long run, so it neither holds rows out nor lets the rate fall.
        defaults: dict[str, Any] = {"validation": 0, "lr_schedule": "constant"}
        defaults |= {"epochs": 1} if vars(self).get("steps") is None else {}
        earlier = self._fitted if self.__sklearn_is_fitted__() else None
        return self._train(X, y, weights, eval_set, defaults, earlier, classes)

    def _given_options(self, X: Any, defaults: dict[str, Any]) -> dict[str, Any]:
        options = {name: value for name in _OPTIONS if (value := vars(self).get(name)) is not None}
        if (state := vars(self).get("random_state")) is not None:
            if "seed" in options:
                raise Error("`random_state` is another name for `seed`: give one of the two")
            options["seed"] = state.randint(2**31) if isinstance(state, np.random.RandomState) else state
        return defaults | _supervised.with_named_columns(options, X)

    def _train(
        self,
        X: Any,
        y: Any,
        weights: Any,
        eval_set: Any,
        defaults: dict[str, Any],
        earlier: Model | None,
        classes: Any,
    ) -> Self:
        options = self._given_options(X, defaults)
        shown = _training.shown_call(type(self).__name__, options)
        given_label, given_weight = options.pop("label", None), options.pop("weight", None)
        train = _supervised.part(
            X, given_label if y is None else y, given_weight if weights is None else weights
        )
        scored = None if eval_set is None else _supervised.evaluation_part(eval_set, train, given_label)
        if earlier is not None:
            options = {name: value for name, value in options.items() if name not in ("init", "resume")}
            options["init_from"] = None
            # It may replace its own earlier state, but no other run.
            if "out" in options and earlier._files[0].are_still_in(Path(options["out"])):
                options["overwrite"] = True
        elif "init_from" in options:
            earlier = _running.run(lambda _: Model([Files(Path(options["init_from"]))], {}), {})
        if earlier is not None:
            earlier._name = type(self).__name__
        label, weight = _supervised.line_up(train, scored, earlier, type(self).__name__)
        options |= {"label": label, "weight": weight}
        if earlier is not None and earlier._weight is not None and weight is None:
            options["no_weight"] = True

        known, names = self._classes(train, earlier, classes, options)

        def rows(part: Part, argument: str) -> _native.Rows:
            return part.native(label, weight, lambda labels: self._encode(labels, known, names, argument))

        def work(job: _native.Job) -> tuple[Files, _training.History]:
            eval_rows = None if scored is None else rows(scored, "eval_set")
            request = _training.Request([], rows(train, "y"), eval_rows, names, command=shown)
            start = earlier._files[0] if earlier is not None and options["init_from"] is None else None
            return _run(job, request, options, start)

        files, history = _running.run(work, _ARGUMENTS, vars(self).get("progress"), saves="out" in options)
        self._fitted, self.history_ = Model([files], {}), history
        self._fitted._name = type(self).__name__
        if earlier is not None:
            # A run keeps a weight's column among its own after it has stopped using it.
            self._fitted._names, self._fitted._went_by = earlier._names, earlier._went_by
        elif not isinstance(train.table, str):
            self._fitted._went_by = train.table.goes_by
        if known is not None:
            self._fitted.classes_ = known
        return self

    def _classes(
        self, train: Part, earlier: Model | None, given: Any, options: dict[str, Any]
    ) -> tuple[np.ndarray | None, list[str] | None]:
        """The classes if they are known ahead, and the request's names for them. It may settle the loss."""
        raise NotImplementedError

    def _encode(self, labels: np.ndarray, classes: Any, names: Any, argument: str) -> Column | Spaced:
        raise NotImplementedError


def _run(
    job: _native.Job, request: _training.Request, options: dict[str, Any], start: Files | None
) -> tuple[Files, _training.History]:
    with scratch() as temporary:
        if options.get("out") is None:
            # What needs a folder must not be satisfied by the temporary one.
            _native.check_options(_options.words("train", options))
        options = {"out": temporary / "run", **options}
        if start is not None:
            options["init_from"] = start.lay_out(temporary / "earlier")
        history, _ = _training.train(job, request._replace(words=_options.words("train", options)))
        return Files(Path(options["out"])), history


class Classifier(ClassifierMixin, _Estimator):
    """Predicts one of several classes from a table.

    The parameters are the options of `oarlock train`, such as `epochs=30` or `model="mlp:64"`, and `None` leaves
    one at its default. `random_state` is another name for `seed`. `progress` shows or hides the progress line.

    Attributes:
        history_: The losses, the scores of `eval_set` and the summary of the latest `fit` or `partial_fit`.
    """

    @property
    def classes_(self) -> np.ndarray:
        """The labels, in the order of `predict_proba`'s columns."""
        return self._trained().classes_

    def predict_proba(self, X: Any) -> np.ndarray:
        """Each row's probability of each of `classes_`."""
        return self._trained().predict_proba(X, **self._file_options(X))

    def partial_fit(
        self,
        X: Any,
        y: Any = None,
        classes: Any = None,
        sample_weight: Any = None,
        *,
        eval_set: Any = None,
    ) -> Self:
        """Goes once more over these rows, from the model and optimizer so far. It takes what `fit` does.

        The first call settles the columns' scaling and categories, and the classes: all `classes`, or else `y`'s.
        """
        return self._train_on(X, y, sample_weight, eval_set, classes)

    def _classes(
        self, train: Part, earlier: Model | None, given: Any, options: dict[str, Any]
    ) -> tuple[np.ndarray | None, list[str] | None]:
        if options.get("loss") in ("mse", "own") or (earlier is not None and not earlier._class_names):
            raise Error("this `loss` or `init_from` run has no classes: for amounts, use a Regressor")
        if "positive" in options and train.labels is not None:
            raise Error("`positive` is for a path: with labels in memory, pass `np.isin(y, positive)` as `y`")
        classes = None if given is None else _labels.distinct(_frames.as_array(given), "classes")[0]
        if earlier is not None:
            if classes is not None and set(_labels.to_names(classes)) != set(
                _labels.to_names(earlier.classes_)
            ):
                raise Error(f"`classes` differs from the model's, {earlier.classes_.tolist()}")
            return earlier.classes_, earlier._class_names if train.labels is not None else []
        if classes is None and train.labels is not None:
            classes, codes = _labels.distinct(train.labels, "y")
            _labels.check_classes(classes, len(codes), "y")
            if train.weights is not None and np.ptp(codes[train.weights > 0]) == 0:
                raise Error("`sample_weight` leaves only one class, but a classifier needs at least two")
        return classes, [] if classes is None else _labels.to_names(classes)

    def _encode(self, labels: np.ndarray, classes: Any, names: Any, argument: str) -> Column | Spaced:
        if classes is None:
            classes = _labels.distinct(labels, argument)[0]
        return _labels.column(labels, classes, names or _labels.to_names(classes), argument)


class Regressor(RegressorMixin, _Estimator):
    """Predicts an amount from a table.

    The parameters are the options of `oarlock train`, such as `epochs=30` or `model="mlp:64"`, and `None` leaves
    one at its default. `random_state` is another name for `seed`. `progress` shows or hides the progress line.

    Attributes:
        history_: The losses, the scores of `eval_set` and the summary of the latest `fit` or `partial_fit`.
    """

    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None, *, eval_set: Any = None) -> Self:
        """Goes once more over these rows, from the model and optimizer so far. It takes what `fit` does.

        The first call settles the scaling of the columns and of `y`, and the categories.
        """
        return self._train_on(X, y, sample_weight, eval_set, None)

    def _classes(
        self, train: Part, earlier: Model | None, given: Any, options: dict[str, Any]
    ) -> tuple[np.ndarray | None, list[str] | None]:
        if options.setdefault("loss", "mse") != "mse":
            raise Error('a Regressor\'s `loss` is "mse": for classes, use a Classifier')
        return None, None

    def _encode(self, labels: np.ndarray, classes: Any, names: Any, argument: str) -> Column | Spaced:
        return _columns.column(_labels.amounts(labels, argument))
