"""Validation of numeric input at the public boundary. Internal code does not validate again."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NoReturn

import narwhals.stable.v2 as nw
import numpy as np
from scipy import sparse
from sklearn.utils import check_array
from sklearn.utils.validation import validate_data

from covey.dataset.array import ArrayDataset, Block, Dataset, get_working_dtype
from covey.dataset.dask_collections import (
    align_column,
    check_fixed_row_order,
    check_not_lazy,
    get_empty_partition,
    has_sparse_chunks,
    is_lazy,
    partition_collection,
)
from covey.dataset.partitioned import PartitionedDataset
from covey.dataset.partitions import Partitions
from covey.runtime.arrays import FloatArray
from covey.runtime.error_context import InvalidRowError, get_original_row_number
from covey.table.dataframes import stack_vectors
from covey.table.table import Table

MAX_SQUARABLE_VALUE = 1e150  # Sums of squares of such values stay finite.


def validate_dataset(
    estimator: Any,
    X: Any,
    sample_weight: Any = None,
    *,
    reset: bool,
    accept_sparse: bool = False,
    targets: Any = None,
) -> Dataset:
    """Validate the shape, dtypes and column names of X, recording them on `estimator` if `reset`.

    The values are not read. An algorithm detects NaN and infinity in its first pass, and then calls
    `raise_invalid_value_error` to locate them. `targets` are class codes, which like the weights
    may be lazy if X is.
    """
    owner, X = type(estimator).__name__, X if is_lazy(X) else stack_vectors(X)
    dataset = to_dataset(
        X, sample_weight, owner=owner, accept_sparse=accept_sparse, targets=targets
    )
    if isinstance(X, Dataset):
        X = np.empty((0, dataset.n_columns))
    columns = get_empty_partition(X) if is_lazy(X) else X
    validate_columns(estimator, columns, reset=reset)
    return dataset


def validate_columns(estimator: Any, X: Any, *, reset: bool) -> None:
    """Record the column count and names of X on `estimator` if `reset`, or else check them."""
    if nw.dependencies.is_pandas_dataframe(X) and any(isinstance(name, str) for name in X.columns):
        X = X.iloc[:0].rename(columns=str)  # scikit-learn rejects a mix of text and numbers.
    validate_data(estimator, stack_vectors(X), reset=reset, skip_check_array=True)


def to_dataset(
    X: Any,
    sample_weight: Any = None,
    *,
    owner: str = "covey",
    accept_sparse: bool = False,
    targets: Any = None,
) -> Dataset:
    """Validate X as `validate_dataset` does, without an estimator. Errors name `owner`."""
    if isinstance(X, Dataset):  # A Dataset already carries its weights.
        return X
    if not is_lazy(X):
        values = validate_matrix(X, accept_sparse=accept_sparse, owner=owner)
        return ArrayDataset(values, validate_weights(sample_weight, values.shape[0]), targets)
    partitions, metadata = (
        partition_collection(X, sample_weight=sample_weight, y=targets),
        get_empty_partition(X),
    )
    if has_sparse_chunks(X) and not accept_sparse:
        raise TypeError(f"{owner} does not take sparse input. Make the chunks dense.")
    frame = nw.from_native(metadata, eager_only=True, pass_through=True)
    dtype = get_working_dtype(
        (metadata if frame is metadata else _convert_frame_to_numpy(frame, owner)).dtype
    )
    blocks = partitions.map(partial(_partition_to_block, owner=owner))
    if (weights := partition_weights(partitions, sample_weight)) is not None:
        blocks = blocks.zip(weights).map(partial(_replace_block_field, field="weights"))
    if targets is not None:
        codes = align_column(partitions, targets, "y")
        blocks = blocks.zip(codes).map(partial(_replace_block_field, field="targets"))
    return PartitionedDataset(blocks, metadata.shape[1], dtype, is_sparse=has_sparse_chunks(X))


def _partition_to_block(partition: Any, owner: str) -> Block:
    """Validate `partition` as a dense or sparse matrix, and wrap it. Errors name `owner`."""
    return Block(validate_matrix(partition, accept_sparse=True, owner=owner))


def _replace_block_field(pair: tuple[Block, Any], field: str) -> Block:
    """Return the block of the (block, value) `pair`, with its `field` set to the value."""
    return pair[0]._replace(**{field: pair[1]})


def validate_matrix(X: Any, *, accept_sparse: bool = False, owner: str = "covey") -> Any:
    """Return X as a 2-D numeric array or a canonical CSR array, without a copy if it is one."""
    if type(X) is np.ndarray and X.ndim == 2 and X.size and X.dtype.kind in "fiub":
        return X
    check_not_lazy(X, owner)
    if sparse.issparse(X):
        if not accept_sparse:
            raise TypeError(f"{owner} does not take sparse input. Pass X.toarray().")
        matrix = sparse.csr_array(check_array(X, accept_sparse="csr", ensure_all_finite=False))
        if not matrix.has_canonical_format:
            matrix = matrix.copy()
            matrix.sum_duplicates()
        return matrix
    if isinstance(X, np.ma.MaskedArray):
        X = np.ma.filled(X.astype(np.result_type(X.dtype, np.float32)), np.nan)
    X = stack_vectors(X)
    frame = nw.from_native(X, eager_only=True, pass_through=True)
    if isinstance(frame, nw.DataFrame):
        X = _convert_frame_to_numpy(frame, owner)
    return check_array(X, ensure_all_finite=False, estimator=owner)


def _convert_frame_to_numpy(frame: Any, owner: str) -> Any:
    """Convert a narwhals `frame` to a numeric matrix. Raise ValueError on a non-numeric column."""
    dtypes = frame.schema
    for name, dtype in dtypes.items():
        if not (dtype.is_numeric() or dtype in (nw.Boolean, nw.Object, nw.Unknown)):
            raise ValueError(
                f"{owner} takes numbers, but column {name!r} holds {dtype.base_type().__name__} "
                "values. Exclude it, or encode the table with covey.TableEncoder."
            )
    if not dtypes:
        return np.empty((len(frame), 0))
    values = frame.to_numpy()
    if values.dtype.kind in "fiub":
        return values
    # Nullable and mixed columns convert to objects, with several missing-value sentinels.
    columns = []
    for column in frame.iter_columns():
        try:
            columns.append(column.cast(nw.Float64).to_numpy())
        except (TypeError, ValueError) as error:
            raise ValueError(
                f"{owner} takes numbers, but column {column.name!r} is not numeric ({error}). "
                "Exclude it, or encode the table with covey.TableEncoder."
            ) from None
    return np.column_stack(columns)


def validate_weights(sample_weight: Any, n_rows: int) -> FloatArray | None:
    """Return float64 frequency weights of shape (n_rows,), or None if `sample_weight` is None."""
    if sample_weight is None:
        return None
    check_fixed_row_order(sample_weight, "sample_weight")
    weights = np.asarray(sample_weight, dtype=np.float64)
    if weights.ndim == 0:
        weights = np.full(n_rows, weights)
    if weights.shape != (n_rows,):
        raise ValueError(
            f"sample_weight has shape {weights.shape}, but X has {n_rows} rows. Pass one per row."
        )
    _check_max_weight(_compute_max_weight(weights))
    return np.ascontiguousarray(weights)


def partition_weights(
    partitions: Partitions[Any], sample_weight: Any
) -> Partitions[FloatArray] | None:
    """Validate the lazy or in-memory `sample_weight`, and split it to match `partitions`."""
    if sample_weight is None:
        return None
    if not is_lazy(sample_weight):
        if np.ndim(sample_weight) == 0:  # A scalar fits any row order.
            validate_weights(sample_weight, 1)
            return partitions.map(partial(_repeat_weight, float(sample_weight)))
        return align_column(
            partitions, validate_weights(sample_weight, partitions.n_rows), "sample_weight"
        )
    weights = align_column(partitions, sample_weight, "sample_weight")
    weights = weights.map(partial(np.ascontiguousarray, dtype=np.float64))
    _check_max_weight(weights.map(_compute_max_weight, weights.starts).reduce(float, max))
    return weights


def _repeat_weight(weight: float, partition: Any) -> FloatArray:
    """Return an array with `weight` for each row of `partition`."""
    return np.full(partition.n_rows if isinstance(partition, Table) else partition.shape[0], weight)


def _compute_max_weight(weights: FloatArray, start: int = 0) -> float:
    """Return the maximum weight, raising on a negative or non-finite one at row offset `start`."""
    min_weight, max_weight = weights.min(), weights.max()
    if not (min_weight >= 0 and max_weight < np.inf):
        row = int(np.argmin((weights >= 0) & (weights < np.inf)))
        raise InvalidRowError(
            f"sample_weight is {weights[row]} in row {start + row}. Weights are frequencies, so "
            "they must be finite and not negative."
        )
    return float(max_weight)


def _check_max_weight(max_weight: float) -> None:
    """Raise ValueError if `max_weight` is zero, which means that every weight is."""
    if max_weight == 0:
        raise ValueError("Every sample_weight is zero. At least one row needs a positive weight.")


def check_total_weight(total: float, purpose: str) -> None:
    """Raise if the total weight is too small for a formula that contains n - 1 or ln n."""
    if total <= 1 + 1e-9:
        raise ValueError(
            f"{purpose} needs more than 1 sample, but the total weight is {total:g}. Weights are "
            "frequencies: if yours are fractions, rescale them to a mean of 1."
        )


def format_column_label(column: int, names: Sequence[Any] | None) -> str:
    """Return the quoted name of `column` for an error message, or its index if `names` is None."""
    return str(column) if names is None else repr(str(names[column]))


def raise_invalid_value_error(
    dataset: Dataset, names: Sequence[Any] | None = None, *, allow_missing: bool = True
) -> NoReturn:
    """Raise for the element that made a sum non-finite: infinity, NaN, or else the largest."""
    _, row, column, value = dataset.reduce(
        partial(_find_largest_element, allow_missing=allow_missing), _select_larger_element
    )
    location = f"row {get_original_row_number(row)}, column {format_column_label(column, names)}"
    if np.isnan(value):
        raise InvalidRowError(
            f"X has a missing value (NaN) in {location}. Impute it or drop the row."
        )
    if np.isinf(value):
        hint = "a number, or NaN if it is missing" if allow_missing else "a number"
        raise InvalidRowError(f"X has infinity in {location}. Replace it with {hint}.")
    raise InvalidRowError(
        f"X has {value:g} in {location}, which is too large to square. Rescale the column."
    )


_Element = tuple[float, int, int, float]  # magnitude, row, column, value


def _find_largest_element(block: Block, allow_missing: bool) -> _Element:
    """Return (magnitude, global row, column, value) for the largest magnitude in `block`.

    NaN ranks lowest if `allow_missing`, and as infinity otherwise.
    """
    elements = block.values.ravel() if isinstance(block.values, np.ndarray) else block.values.data
    if not elements.size:
        return -1.0, 0, 0, 0.0
    magnitudes = np.where(np.isnan(elements), -1 if allow_missing else np.inf, np.abs(elements))
    largest_index = int(magnitudes.argmax())
    if not isinstance(block.values, np.ndarray):
        row = int(np.searchsorted(block.values.indptr, largest_index, side="right")) - 1
        column = int(block.values.indices[largest_index])
    else:
        row, column = divmod(largest_index, block.values.shape[1])
    return (
        float(magnitudes[largest_index]),
        block.start + row,
        column,
        float(elements[largest_index]),
    )


def _select_larger_element(left: _Element, right: _Element) -> _Element:
    """Return the element of larger magnitude, or `left` on a tie."""
    return right if right[0] > left[0] else left
