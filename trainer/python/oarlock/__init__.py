"""Data-parallel training, from Python.

`Classifier` and `Regressor` train on tables, `fit` trains a PyTorch module, and `load` opens a saved run or an
export. Keyword arguments are the options of the `oarlock` command.
"""

import importlib
from typing import TYPE_CHECKING

from ._native import VERSION, Error

if TYPE_CHECKING:
    from ._estimators import Classifier, Regressor
    from ._model import Model, load
    from ._torch import fit
    from ._training import History

__version__: str = VERSION
__all__ = ["Classifier", "Error", "History", "Model", "Regressor", "fit", "load"]

# These import NumPy, scikit-learn or PyTorch, so each waits until it is used.
_HOMES = {
    "Classifier": "_estimators",
    "Regressor": "_estimators",
    "Model": "_model",
    "load": "_model",
    "fit": "_torch",
    "History": "_training",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'oarlock' has no attribute {name!r}")
        return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]
