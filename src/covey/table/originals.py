"""The values of an in-memory table that its conversion for the analysis would change."""

from decimal import Decimal
from numbers import Integral, Real

import narwhals.stable.v2 as nw
import numpy as np
import polars as pl

from covey.table.arrow_types import MAX_DECIMAL_DIGITS, convert_to_text, is_read_as_text
from covey.table.dataframes import RawColumn, convert_column, get_arrow_array, is_missing_value

_NANOSECOND_DTYPES = np.dtype("M8[ns]"), np.dtype("m8[ns]")


def restore_original(raw: RawColumn, converted: pl.Series) -> pl.Series:
    """Return the values of `raw` without loss. `converted` is its column in the analysis."""
    if isinstance(raw, pl.Series):
        return raw if raw.dtype in (pl.Date, pl.Datetime) else converted
    if (array := get_arrow_array(raw)) is not None:
        if converted.dtype in (pl.Date, pl.Datetime):
            return pl.Series(array)  # `converted` has null for an infinite date.
        return convert_to_text(array) if is_read_as_text(array.type) else converted
    if nw.dependencies.is_pandas_series(raw) and raw.dtype.name == "category":
        categories = raw.cat.categories.to_series()
        if categories.dtype.kind == "O" and all(isinstance(item, str) for item in categories):
            return converted
        levels = restore_original(categories, pl.Series(convert_column(categories)))
        return levels.gather(pl.Series(raw.cat.codes.to_numpy(np.int64)).replace(-1, None))
    dtype = getattr(raw, "dtype", np.dtype(object))
    if isinstance(dtype, np.dtype) and dtype in _NANOSECOND_DTYPES:
        return pl.Series(np.array(raw))
    if isinstance(dtype, np.dtype) and dtype.kind in "OS" and not np.ma.isMaskedArray(raw):
        return _restore_objects(np.asarray(raw, object).tolist(), converted)
    return converted


def _restore_objects(objects: list[object], converted: pl.Series) -> pl.Series:
    """Return `converted` or, if it may lose data, `objects` as binary, decimal or text."""
    if set(map(type, objects)) <= {str, float, bool, type(None)}:
        return converted
    objects = [None if is_missing_value(item) else item for item in objects]
    present = [item for item in objects if item is not None]
    if present and all(isinstance(item, bytes) for item in present):
        return pl.Series(objects, dtype=pl.Binary)
    if any(isinstance(item, np.ndarray) for item in present):
        # The text of an array is rounded, and elides the middle of a long one.
        return _format_values(
            [item.tolist() if isinstance(item, np.ndarray) else item for item in objects]
        )
    if not all(isinstance(item, Real | Decimal) for item in present):
        return converted
    has_decimals = any(isinstance(item, Decimal) for item in present)
    if not has_decimals and converted.dtype != pl.Int128 and converted.to_list() == objects:
        return converted
    if all(isinstance(item, Integral | Decimal) for item in present):
        decimals = [Decimal(str(item)) for item in present]
        if all(value.is_finite() for value in decimals):
            scale = max(0, *(-int(value.as_tuple().exponent) for value in decimals))
            if max(0, *(value.adjusted() + 1 for value in decimals)) + scale <= MAX_DECIMAL_DIGITS:
                values = [None if item is None else Decimal(str(item)) for item in objects]
                return pl.Series(values, dtype=pl.Decimal(MAX_DECIMAL_DIGITS, scale))
    return _format_values(objects)


def _format_values(values: list[object]) -> pl.Series:
    return pl.Series([None if value is None else str(value) for value in values], dtype=pl.String)
