"""The estimators' base classes: scikit-learn's if it is installed, and otherwise the little that stands for them."""

import inspect
from typing import TYPE_CHECKING, Any

import numpy as np

__all__ = ["BaseEstimator", "ClassifierMixin", "NotFittedError", "RegressorMixin"]


class NotFittedError(ValueError, AttributeError):
    """The estimator has not been trained."""


class BaseEstimator:
    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The arguments that the estimator was made with."""
        return {name: getattr(self, name) for name in sorted(inspect.signature(type(self)).parameters)}

    def set_params(self, **params: Any) -> Any:
        """Changes some of those arguments, and returns the estimator."""
        if unknown := params.keys() - self.get_params().keys():
            raise ValueError(f"Invalid parameter {min(unknown)!r} for {type(self).__name__}")
        vars(self).update(params)
        return self

    def __repr__(self) -> str:
        given = [f"{name}={value!r}" for name, value in self.get_params().items() if value is not None]
        return f"{type(self).__name__}({', '.join(given)})"


class ClassifierMixin:
    def score(self: Any, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The accuracy."""
        return float(np.average(self.predict(X) == np.ravel(y), weights=sample_weight))


class RegressorMixin:
    def score(self: Any, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The coefficient of determination, R²."""
        y = np.ravel(y).astype(float)
        guesses = (self.predict(X), np.average(y, weights=sample_weight))
        error, spread = (np.average((y - guess) ** 2, weights=sample_weight) for guess in guesses)
        return float(1 - error / spread if spread else error == 0)


if not TYPE_CHECKING:
    try:
        from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
        from sklearn.exceptions import NotFittedError
    except ImportError:
        pass
