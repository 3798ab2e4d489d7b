"""Lays out the columns of NumPy and pandas as Arrow does, so that they need no pyarrow.

Numbers are lent as they lie. A column keeps its type, which gives its role.
"""

import datetime
import decimal
import numbers
import sys
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ._native import Error

_NUMBERS = {"i": "Int", "u": "UInt", "f": "Float"}
_UNITS = {"s": "s", "ms": "ms", "us": "µs", "ns": "ns"}


class Column(NamedTuple):
    """An Arrow array: its type as arrow-rs spells it, and its buffers."""

    kind: str
    rows: int
    valid: np.ndarray | None
    buffers: list[np.ndarray]
    children: Sequence["Column"] = ()


class Spaced(NamedTuple):
    """Numbers with gaps between them, as in a column of a row-major matrix."""

    kind: str
    values: np.ndarray


def column(values: Any) -> Column | Spaced:
    """From an array of one axis, or a pandas series."""
    if not isinstance(values.dtype, np.dtype):
        return _of_series(values)
    missing = (
        np.ma.getmaskarray(values) if isinstance(values, np.ndarray) and hasattr(values, "mask") else None
    )
    array, dtype = np.asarray(values), values.dtype
    is_plain = missing is None and dtype.kind in _NUMBERS and dtype.isnative and dtype.itemsize <= 8
    if is_plain and array.strides[0] > dtype.itemsize:
        return Spaced(f"{_NUMBERS[dtype.kind]}{8 * dtype.itemsize}", array)
    return _of_array(array, missing)


def categories(codes: np.ndarray, levels: Column) -> Column:
    """A negative code is a missing value."""
    keys = _of_array(codes, codes < 0)
    return keys._replace(kind=f"Dictionary({keys.kind}, {levels.kind})", children=[levels])


def texts(values: Sequence[str]) -> Column:
    encoded = [value.encode(errors="backslashreplace") for value in values]
    buffers = [_offsets(encoded), np.frombuffer(b"".join(encoded), np.uint8)]
    return Column("LargeUtf8", len(values), None, buffers)


def is_missing(value: object) -> bool:
    if value is None or type(value).__name__ in ("NAType", "NaTType"):
        return True
    # NaN and NaT differ from themselves.
    return isinstance(value, numbers.Number | np.generic) and bool(value != value)  # noqa: PLR0124


def factorize(values: Any) -> tuple[np.ndarray, list[Any]]:
    """The distinct values, and each row's position among them, or -1 if it is missing. They must be hashable."""
    if pandas := sys.modules.get("pandas"):
        codes, distinct = pandas.factorize(values)
        return codes, list(distinct)
    seen: dict[Any, int] = {}
    positions = (-1 if is_missing(value) else seen.setdefault(value, len(seen)) for value in values)
    return np.fromiter(positions, np.intp, len(values)), list(seen)


def _offsets(items: Sequence[Any]) -> np.ndarray:
    return np.cumsum([0, *map(len, items)], dtype=np.int64)


def _bits(flags: np.ndarray) -> np.ndarray:
    return np.packbits(flags, bitorder="little")


def _valid(missing: np.ndarray | None) -> np.ndarray | None:
    return _bits(~missing) if missing is not None and missing.any() else None


def _of_series(series: Any) -> Column:
    dtype = series.dtype
    if isinstance(dtype, np.dtype):
        return _of_array(series.to_numpy(), None)
    if hasattr(dtype, "categories"):
        return categories(series.cat.codes.to_numpy(), _of_levels(dtype.categories.to_series()))
    if getattr(dtype, "tz", None) is not None:
        moments = _of_array(series.dt.tz_convert(None).to_numpy(), None)
        return moments._replace(kind=moments.kind.replace(")", ', "UTC")'))
    if hasattr(dtype, "freq"):
        return _of_series(series.dt.start_time)
    if hasattr(dtype, "fill_value"):
        return _of_series(series.sparse.to_dense())
    plain = getattr(dtype, "numpy_dtype", np.dtype(object))
    if plain.kind in "biuf":
        return _of_array(series.to_numpy(plain, na_value=plain.type(0)), series.isna().to_numpy())
    return _of_objects(series.array if dtype.type is str else series.to_numpy(object))


def _of_levels(levels: Any) -> Column:
    found = _of_series(levels)
    return texts([str(level) for level in levels]) if found.children else found


def _of_array(values: np.ndarray, missing: np.ndarray | None) -> Column:
    kind, rows = values.dtype.kind, len(values)
    if kind == "c":
        raise Error("Complex data not supported")
    if kind == "b":
        return Column("Boolean", rows, _valid(missing), [_bits(values)])
    if kind in _NUMBERS:
        size = min(values.dtype.itemsize, 8)
        lent = np.ascontiguousarray(values, f"={kind}{size}")
        return Column(f"{_NUMBERS[kind]}{8 * size}", rows, _valid(missing), [lent])
    if kind in "mM":
        unit = np.datetime_data(values.dtype)[0]
        unit = unit if unit in _UNITS else "s"
        ticks = np.ascontiguousarray(values, f"={kind}8[{unit}]")
        missing = np.isnat(ticks) if missing is None else missing | np.isnat(ticks)
        name = "Timestamp" if kind == "M" else "Duration"
        return Column(f"{name}({_UNITS[unit]})", rows, _valid(missing), [ticks.view(np.int64)])
    objects = values.astype(object, copy=missing is not None)
    if missing is not None:
        objects[missing] = None
    return _of_objects(objects)


def _of_objects(values: Any) -> Column:
    try:
        codes, distinct = factorize(values)
    except TypeError:
        return _of_lists(values)
    plain = _typed(distinct)
    if plain is None:
        words = [
            it.decode(errors="backslashreplace") if isinstance(it, bytes) else str(it) for it in distinct
        ]
        return categories(codes.astype(np.int32), texts(words))
    return _of_array(plain[codes] if distinct else np.zeros(len(codes)), codes < 0)


def _typed(values: list[Any]) -> np.ndarray | None:
    """The values in the one type of NumPy's that they all have, unless they are text."""
    types = set(map(type, values))

    def are(wanted: Any) -> bool:
        return all(issubclass(found, wanted) for found in types)

    if are(bool | np.bool_):
        return np.array(values, bool)
    if are(numbers.Integral | np.bool_):
        # Larger ones are ids, which keep their digits as text.
        return np.array(values, np.int64) if -(2**63) <= min(values) <= max(values) < 2**63 else None
    if are(numbers.Real | np.bool_ | decimal.Decimal):
        return np.array(values, np.float64)
    if are(numbers.Number):
        return np.array(values, complex)
    if are(datetime.timedelta):
        return np.array(values, "m8[us]")
    if are(datetime.date | np.datetime64) and not any(getattr(value, "tzinfo", None) for value in values):
        return np.array(values, "M8[us]")
    return None


def _of_lists(values: Any) -> Column:
    cells = [() if is_missing(cell) else (cell,) if np.isscalar(cell) else cell for cell in values]
    for cell in cells:
        is_list = isinstance(cell, list | tuple | set | np.ndarray)
        if not is_list or not all(np.isscalar(item) or is_missing(item) for item in cell):
            found = type(cell).__name__
            raise TypeError(
                f"each cell of the argument must be a string, a number or a list of them, not {found}"
            )
    items = _of_objects(np.array([item for cell in cells for item in cell], object))
    return Column(f"LargeList({items.kind})", len(cells), None, [_offsets(cells)], [items])
