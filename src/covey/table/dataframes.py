"""Converts dataframes, arrays, dicts and lists of rows to named columns."""

from collections import Counter
from collections.abc import Mapping, Sequence
from datetime import date, time, timedelta
from decimal import Decimal
from numbers import Integral, Real
from typing import Any, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np
import polars as pl
from scipy import sparse
from sklearn.utils import check_array
lazy import pyarrow as pa

from covey.dataset.dask_collections import check_not_lazy
from covey.runtime.arrays import Array
from covey.table.arrow_types import convert_to_text, is_read_as_text
from covey.table.decimals import MAX_EXACT_INTEGER, convert_decimals
from covey.table.reading.limits import MAX_COLUMNS
from covey.table.times import convert_to_microseconds, mask_infinite_dates

# NumPy input stays in NumPy, because polars is not fork-safe.
type ColumnArray = Array | pl.Series
type RawColumn = Any  # A series or array of any library, or a sequence.
type RawTable = tuple[Sequence[object], Sequence[RawColumn]] | Array


class NamedColumns(NamedTuple):
    columns: dict[str, ColumnArray]
    has_names: bool  # False if the names x0, x1, ... were generated
    matrix: Array | None = None  # the source, if it was one numeric array


def to_polars_frame(table: Any) -> pl.DataFrame:
    """Return a data frame, dict, array or list of rows as a polars frame, with null for missing.

    An ordered categorical becomes an Enum. An array's columns are named x0, x1, and so on.
    """
    columns = [pl.Series(name, values) for name, values in to_named_columns(table).columns.items()]
    return pl.DataFrame(
        [column.fill_nan(None) if column.dtype.is_float() else column for column in columns]
    )


def to_named_columns(table: Any) -> NamedColumns:
    """Split a table of any supported type into validated NumPy or polars columns, by name."""
    return convert_columns(split_columns(table))


def split_columns(table: Any) -> RawTable:
    """Return the labels and the unconverted columns of `table`, or `table` as a NumPy array."""
    if type(table) is np.ndarray and table.dtype.names is None:
        return table
    check_not_lazy(table, "This method")
    if sparse.issparse(table):
        raise TypeError("A table of mixed columns cannot be sparse. Pass X.toarray().")
    if isinstance(table, str | bytes) or hasattr(table, "__fspath__"):
        raise TypeError(f"Expected a table, but got {table!r}. Read a file with covey.read_table.")
    if isinstance(table, pl.LazyFrame):
        table = table.collect()
    check_column_count(len(getattr(table, "columns", ())))
    if isinstance(table, pl.DataFrame):
        return table.columns, table.get_columns()
    if nw.dependencies.is_pandas_dataframe(table):
        return list(table.columns), [column for _, column in table.items()]
    if nw.dependencies.is_pyarrow_table(table):
        return table.column_names, table.columns
    if isinstance(table, Mapping):
        check_column_count(len(table))
        return list(table), list(table.values())
    if isinstance(table, np.ndarray) and table.dtype.names:
        return split_columns({name: table[name] for name in table.dtype.names})
    if isinstance(table, Sequence) and table and isinstance(table[0], Mapping):
        names = dict.fromkeys(name for row in table for name in row)
        return split_columns({name: [row.get(name) for row in table] for name in names})
    if hasattr(table, "__arrow_c_stream__") and hasattr(table, "schema"):
        return split_columns(pl.DataFrame(table))
    return _to_numpy(stack_vectors(table))


def stack_vectors(X: Any) -> Any:
    """Return a series or 1-D object array of vectors as a matrix, and any other `X` unchanged."""
    if len(getattr(X, "shape", ())) != 1 or not X.shape[0] or sparse.issparse(X):
        return X
    cells = np.asarray(X)
    if cells.dtype != object or not isinstance(cells[0], np.ndarray | list | tuple):
        return cells if cells.ndim == 2 else X  # polars converts its Array dtype itself.
    for row, cell in enumerate(cells):
        if np.shape(cell) != np.shape(cells[0]):
            raise ValueError(
                f"X is a column of vectors, but row {row} has shape {np.shape(cell)} and row 0 has "
                f"shape {np.shape(cells[0])}. Every row must have a vector of one length."
            )
    return np.stack(cells.tolist())


def convert_columns(table: RawTable) -> NamedColumns:
    """Convert and validate the result of `split_columns`. An array's columns are x0, x1, ..."""
    if isinstance(table, np.ndarray):
        return _split_array(table)
    labels, columns = table
    return _validate_columns(labels, [convert_column(column) for column in columns])


def check_column_count(n_columns: int) -> None:
    if n_columns > MAX_COLUMNS:
        raise ValueError(
            f"The table has {n_columns:,} columns, but one of mixed kinds may have "
            f"{MAX_COLUMNS:,}. If they are all numbers, pass them to PCA or KMeans as they are."
        )


def _validate_columns(labels: Sequence[Any], columns: Sequence[ColumnArray]) -> NamedColumns:
    """Return `columns` keyed by `labels` as text, with infinite dates replaced by null.

    Raise ValueError if there are no rows or columns, or on duplicate names or unequal lengths.
    """
    names = [str(label) for label in labels]
    if not names:
        raise ValueError("The table has no columns.")
    name, count = Counter(names).most_common(1)[0]
    if count > 1:
        raise ValueError(f"{count} columns are named {name!r}. Column names must be unique.")
    for name, values in zip(names, columns, strict=True):
        if len(values) != len(columns[0]):
            raise ValueError(
                f"Column {name!r} has {len(values)} values, but {names[0]!r} has {len(columns[0])}."
            )
    if not len(columns[0]):
        raise ValueError("The table has no rows.")
    finite = [
        mask_infinite_dates(column) if isinstance(column, pl.Series) else column
        for column in columns
    ]
    return NamedColumns(dict(zip(names, finite, strict=True)), has_names=True)


def _to_numpy(values: Any) -> Array:
    """Convert `values` to an array: masked elements become NaN or None, and no number is text."""
    if isinstance(values, np.ma.MaskedArray):
        missing: Any = np.nan if values.dtype.kind in "fiub" else None
        return np.where(np.ma.getmaskarray(values), missing, values.data)
    array = np.asarray(values)
    # NumPy would convert the numbers in a list to text, if any element were text.
    is_coerced = array.dtype.kind == "U" and not isinstance(values, np.ndarray)
    return np.asarray(values, dtype=object) if is_coerced else array


def _split_array(array: Array) -> NamedColumns:
    """Validate the 2-D `array`, and return its converted columns, named x0, x1, and so on."""
    if array.ndim != 2 or not array.size or array.dtype.kind == "c":
        check_array(array, dtype=None, ensure_all_finite=False)  # Raises scikit-learn's message.
    check_column_count(array.shape[1])
    columns = {f"x{index}": _convert_array(values) for index, values in enumerate(array.T)}
    return NamedColumns(columns, False, array if array.dtype.kind in "fiub" else None)


def convert_column(values: RawColumn) -> ColumnArray:
    """Convert a 1-D column of any supported library to a numeric NumPy array or a polars Series."""
    if isinstance(values, pl.Series):
        return values
    if (arrow_array := get_arrow_array(values)) is not None:
        return _convert_arrow(arrow_array)
    if nw.dependencies.is_pandas_series(values):
        return _convert_pandas(values)
    array = _to_numpy(values)
    if array.ndim != 1:
        raise ValueError(f"A column must be one-dimensional, but one has shape {array.shape}.")
    return _convert_array(array)


def _convert_array(values: Array) -> ColumnArray:
    """Return real or boolean `values` unchanged, and convert others. Raise on complex numbers."""
    if values.dtype.kind in "fiub":
        return values
    if values.dtype.kind == "c":
        raise ValueError("Complex data not supported. Split it into real and imaginary columns.")
    if values.dtype.kind in "Mm":
        return pl.Series(convert_to_microseconds(values))
    return _convert_objects(values.tolist())


def _convert_objects(values: list[Any]) -> ColumnArray:
    """Convert Python objects to the dtype that all of them share, or else to text."""
    types = set(map(type, values))
    if not types <= {str, type(None)}:
        values = [None if is_missing_value(value) else value for value in values]
        types = set(map(type, values))
    types.discard(type(None))

    def are_all_instances(*expected_types: Any) -> bool:
        return all(issubclass(value_type, expected_types) for value_type in types)

    if are_all_instances(str):
        return pl.Series(values, dtype=pl.String)
    if are_all_instances(bool, np.bool_):
        return pl.Series([None if value is None else bool(value) for value in values])
    if are_all_instances(Integral):
        integers = [None if value is None else int(value) for value in values]
        max_magnitude = max(map(abs, filter(None, integers)), default=0)
        if max_magnitude < 2**127:
            return pl.Series(integers, dtype=pl.Int64 if max_magnitude < 2**63 else pl.Int128)
    if are_all_instances(Real, Decimal):
        floats = np.array([np.nan if value is None else _to_float(value) for value in values])
        may_be_rounded = MAX_EXACT_INTEGER <= np.fmax.reduce(np.abs(floats)) < np.inf
        if may_be_rounded and are_all_instances(Decimal):
            text = pl.Series([None if value is None else f"{value:f}" for value in values])
            return convert_decimals(text)
        return floats
    if len(types) == 1 and are_all_instances(date, time, timedelta):
        return pl.Series(values)
    return pl.Series(
        [None if value is None else _to_text(value) for value in values], dtype=pl.String
    )


def is_missing_value(value: Any) -> bool:
    """Return whether `value` is None, NaN, or pandas' NA or NaT."""
    if isinstance(value, float | np.floating | Decimal):
        return bool(value != value)
    return type(value).__name__ in ("NoneType", "NAType", "NaTType")


def _to_float(value: Any) -> float:
    """Return `value` as a float, or as a signed infinity if it overflows."""
    try:
        return float(value)
    except OverflowError:
        return np.inf if value > 0 else -np.inf


def _to_text(value: Any) -> str:
    """Decode bytes as UTF-8 with replacement characters, and apply `str` to any other `value`."""
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)


def _convert_pandas(column: Any) -> ColumnArray:
    """Convert a pandas Series. A categorical becomes text, or an Enum if it is ordered."""
    dtype = column.dtype
    if isinstance(dtype, np.dtype):
        return _convert_array(column.to_numpy())
    if dtype.name == "category":
        names = [_to_text(category) for category in dtype.categories]
        levels = pl.Series(names, dtype=pl.Enum(names) if dtype.ordered else pl.String)
        return levels.gather(pl.Series(column.cat.codes.to_numpy(np.int64)).replace(-1, None))
    if dtype.kind == "f":
        return column.to_numpy(dtype=np.float64, na_value=np.nan)
    return _convert_objects(column.to_numpy(dtype=object, na_value=None).tolist())


def get_arrow_array(column: RawColumn) -> pa.Array | pa.ChunkedArray | None:
    """Return the Arrow data of `column`, or None if it is not converted through Arrow."""
    if nw.dependencies.is_pyarrow_chunked_array(column):
        return column
    if not nw.dependencies.is_pandas_series(column) or column.dtype.kind == "f":
        return None
    is_pandas_only_type = column.dtype.name.startswith(("period", "interval"))
    convert = getattr(column.array, "__arrow_array__", None)
    return None if is_pandas_only_type or convert is None else convert()


def _convert_arrow(column: Any) -> pl.Series:
    """Convert an Arrow array: UUID to text, decimal256 as decimals, ordered dictionary to Enum."""
    if is_read_as_text(column.type):
        text = convert_to_text(column)
        return convert_decimals(text) if pa.types.is_decimal(column.type) else text
    values = pl.Series(column)
    if getattr(column.type, "ordered", False):
        combined = column.combine_chunks() if hasattr(column, "chunks") else column
        return values.cast(pl.String).cast(pl.Enum(pl.Series(combined.dictionary).cast(pl.String)))
    return values
