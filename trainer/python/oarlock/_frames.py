"""Takes a table from pandas, Polars, Arrow or NumPy, without importing any library that it is not from."""

import dataclasses
import os
import sys
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal

import numpy as np

from . import _native
from ._columns import Column, Spaced, column
from ._native import Error

# A sparse matrix is made dense, which takes up to 2 GiB at this size.
_MOST_SPARSE_CELLS = 1 << 28

GoesBy = Literal["names", "numbers", "positions"]


def is_path(data: object) -> bool:
    return isinstance(data, str | os.PathLike)


def numbered(numbers: Iterable[int]) -> list[str]:
    """The names of columns that have none."""
    return [f"x{number}" for number in numbers]


@dataclasses.dataclass
class Frame:
    # The argument that it was given as.
    argument: str
    rows: int
    # Each column is its position in the batches, or stands by itself.
    columns: dict[str, int | Column | Spaced]
    batches: _native.Batches | None = None
    # What its columns go by. pandas' numbers are kept as names too, since columns may change places.
    goes_by: GoesBy = "names"

    def lined_up(self, names: Sequence[str], went_by: GoesBy, model: str) -> "Frame":
        """The frame for a model with columns of these `names`, which it has from what they `went_by`."""
        has_them = self.goes_by != "positions" and set(names) <= self.columns.keys()
        # A number that both sides have would be moved to another column's place.
        shares_numbers = went_by == self.goes_by == "numbers" and not self.columns.keys().isdisjoint(names)
        if has_them or shares_numbers or went_by == self.goes_by == "names":
            return self
        if len(names) != len(self.columns):
            raise Error(
                f"{self.argument} has {len(self.columns)} features, "
                f"but {model} is expecting {len(names)} features as input."
            )
        columns = dict(zip(names, self.columns.values(), strict=True))
        return dataclasses.replace(self, columns=columns, goes_by="names")

    def free_name(self, wanted: str) -> str:
        while wanted in self.columns:
            wanted += "_"
        return wanted

    def native(self) -> _native.Rows:
        return _native.Rows.frame(self.argument, self.rows, self.batches, list(self.columns.items()))


def in_memory(data: Any) -> Any:
    """A table that can be read more than once, and whose columns Arrow's C interface can carry."""
    if polars := sys.modules.get("polars"):
        data = data.collect() if isinstance(data, polars.LazyFrame) else data
        if isinstance(data, polars.DataFrame):
            casts = {"Null": polars.Float64, "Int128": polars.String, "UInt128": polars.String}
            return data.cast({name: casts[str(kind)] for name, kind in data.schema.items() if str(kind) in casts})
    return data.read_all() if hasattr(type(data), "read_all") else data


def frame(data: Any, argument: str) -> Frame:
    data = in_memory(data)
    if len(getattr(data, "shape", "..")) != 2 and not getattr(getattr(data, "dtype", None), "names", None):
        raise _not_a_table(argument, data.shape)
    batches, is_array = None, False
    # One kind of sparse matrix is a dict.
    if hasattr(data, "iloc") or (isinstance(data, Mapping) and not hasattr(data, "toarray")):
        labels, values = [name for name, _ in data.items()], [values for _, values in data.items()]
        values = [each if hasattr(each, "iloc") else as_array(each) for each in values]
        rows = values[0].size if values else len(data)
    elif hasattr(data, "__arrow_c_stream__"):
        batches = _native.Batches(data.__arrow_c_stream__())
        index = (getattr(getattr(data, "schema", None), "pandas_metadata", None) or {}).get(
            "index_columns", []
        )
        values = [position for position, name in enumerate(batches.names) if name not in index]
        labels, rows = [batches.names[position] for position in values], batches.rows
    else:
        array = _matrix(data, argument)
        labels = list(array.dtype.names or range(array.shape[1]))
        values = [array[name] for name in labels] if array.dtype.names else list(array.T)
        rows, is_array = len(array), not array.dtype.names

    if not labels:
        raise Error(f"{argument} has 0 feature(s) (shape=({rows}, 0)) while a minimum of 1 is required.")
    has_numbers = all(isinstance(label, int | np.integer) for label in labels)
    names = numbered(labels) if has_numbers else [str(label) for label in labels]
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise Error(f"{argument} has several columns called {repeated[0]!r}")
    columns = {name: _column(each, name, argument) for name, each in zip(names, values, strict=True)}
    return Frame(
        argument, rows, columns, batches, "positions" if is_array else "numbers" if has_numbers else "names"
    )


def as_array(values: Any) -> np.ndarray:
    array = np.asanyarray(values)
    # NumPy makes text of all that a list holds if some of it is.
    return (
        np.array(values, object) if isinstance(values, list | tuple) and array.dtype.kind in "SU" else array
    )


def _column(values: Any, name: str, argument: str) -> int | Column | Spaced:
    if isinstance(values, int):
        return values
    try:
        if values.ndim != 1:
            raise Error(f"expected one value for each row, found the shape {values.shape}")
        return column(values)
    except (Error, TypeError) as error:
        raise type(error)(f"{argument}, column {name!r}: {error}") from None


def _matrix(data: Any, argument: str) -> np.ndarray:
    if hasattr(data, "toarray"):
        if data.shape[0] * data.shape[1] > _MOST_SPARSE_CELLS:
            raise Error(
                f"{argument} is a sparse matrix of {data.shape}, which is too large to make dense: "
                "give the categories as columns of their own, without one-hot encoding"
            )
        return np.asarray(data.toarray(order="F"))
    array = np.asarray(data) if isinstance(data, np.matrix) else as_array(data)
    if array.ndim != (1 if array.dtype.names else 2):
        raise _not_a_table(argument, array.shape)
    return array


def _not_a_table(argument: str, shape: Sequence[int]) -> Error:
    return Error(
        f"{argument} must be a frame, a path or an array of two axes, but has the shape {tuple(shape)}. "
        "Reshape your data with reshape(-1, 1) if it has one column, or with reshape(1, -1) if it is one row."
    )
