"""Takes a model's inputs by name, from NumPy or PyTorch."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from . import _native
from ._native import Error

_KINDS = {"f": "F", "i": "I", "u": "U"}


def arrays(data: Mapping[str, Any], argument: str) -> dict[str, np.ndarray]:
    """Each entry as a contiguous array, which shares its memory where it can. All have the same rows."""
    found = {name: _array(values, f"{argument}[{name!r}]") for name, values in data.items()}
    rows = {name: len(array) for name, array in found.items()}
    if len(set(rows.values())) != 1 or 0 in rows.values():
        raise Error(
            f"the entries of `{argument}` must all have the same rows, and at least one, but have {rows}"
        )
    return found


def native(found: Mapping[str, np.ndarray], argument: str) -> _native.Rows:
    def dtype(array: np.ndarray) -> str:
        return "BOOL" if array.dtype == bool else f"{_KINDS[array.dtype.kind]}{8 * array.itemsize}"

    tensors = [(name, dtype(array), array.shape, array) for name, array in found.items()]
    return _native.Rows.tensors(argument, tensors)


def _array(values: Any, shown: str) -> np.ndarray:
    if hasattr(values, "detach"):
        values = values.detach().cpu()
        # NumPy has no bf16.
        values = (
            values.float() if values.is_floating_point() and values.element_size() < 4 else values
        ).numpy()
    array = np.asarray(values)
    if array.ndim == 0 or array.dtype.kind not in "bfiu" or array.itemsize > 8:
        raise TypeError(f"{shown} must be a tensor or an array of numbers with a row for each sample")
    return np.ascontiguousarray(array, array.dtype.newbyteorder("<"))
