"""A `PartitionedDataset` must behave like the same rows in one array."""

from functools import partial
from operator import add

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import BaseEstimator

from covey.dataset.array import Block
from covey.dataset.partitioned import PartitionedDataset
from covey.dataset.partitions import Engine, Partitions, Task
from covey.table.array_validation import validate_dataset, validate_matrix

X = np.random.default_rng(0).normal(size=(100, 3))
WEIGHTS = np.arange(100.0)
PARTITION_SIZES = (0, 7, 0, 60, 1, 32, 0)


def build_streamed_dataset():
    arrays = np.split(np.column_stack([X, WEIGHTS]), np.cumsum(PARTITION_SIZES)[:-1])
    partitions = Partitions([Task(array.copy) for array in arrays], Engine())
    return PartitionedDataset(
        partitions.map(lambda array: Block(array[:, :3], array[:, 3])), 3, np.float64
    )


def build_validated_dataset(values, weights=WEIGHTS, **options):
    return validate_dataset(BaseEstimator(), values, weights, reset=True, **options)


def build_unknown_chunks_dataset():
    padded = da.from_array(np.vstack([np.full((30, 3), np.nan), X]), chunks=(25, 2))
    return build_validated_dataset(
        padded[~da.isnan(padded[:, 0])], da.from_array(WEIGHTS, chunks=11)
    )


def build_filtered_frame_dataset():
    table = pd.DataFrame(X, columns=list("abc")).assign(w=WEIGHTS)
    frame = dd.from_pandas(pd.concat([table * np.nan, table], ignore_index=True), npartitions=5)
    frame = frame.dropna()
    return build_validated_dataset(frame[list("abc")], frame["w"])


DATASET_BUILDERS = {
    "streamed": build_streamed_dataset,
    "uneven": lambda: build_validated_dataset(da.from_array(X, chunks=(PARTITION_SIZES, 3))),
    "many": lambda: build_validated_dataset(da.from_array(X, chunks=(2, 3))),
    "unknown": build_unknown_chunks_dataset,
    "frame": build_filtered_frame_dataset,
}


@pytest.fixture(params=DATASET_BUILDERS)
def dataset(request):
    return DATASET_BUILDERS[request.param]()


def get_row_indices(block):
    return list(range(block.start, block.start + len(block.values)))


def compute_weighted_sum(block):
    return block.weights @ block.values


def double_first_two_columns(block):
    return block._replace(values=2 * block.values[:, :2])


def count_visits(block, visit_count, _):
    visit_count = np.zeros(1) if visit_count is None else visit_count
    visit_count += 1
    return visit_count, visit_count[0]


def write_row_sums(block, _, out):
    out[:] = block.values.sum(axis=1)


def test_reduce_visits_each_row_once_in_order(dataset):
    assert (dataset.n_rows, dataset.n_columns, dataset.dtype) == (100, 3, np.float64)
    assert dataset.reduce(get_row_indices, add) == list(range(100))
    assert_allclose(dataset.resize_blocks(1 << 20).reduce(compute_weighted_sum, add), WEIGHTS @ X)
    assert_allclose(
        dataset.map(double_first_two_columns, n_columns=2).reduce(compute_weighted_sum, add),
        2 * WEIGHTS @ X[:, :2],
    )


@pytest.mark.parametrize("indices", [[99, 0, 7, 7, 67, 6], [], [68]])
def test_take_preserves_order_and_duplicates(dataset, indices):
    block = dataset.take(np.array(indices, int))
    assert_array_equal(block.values, X[indices])
    assert_array_equal(block.weights, WEIGHTS[indices])


def test_dask_retains_states_without_mutating_them():
    dataset = DATASET_BUILDERS["uneven"]()
    first_states, _ = dataset.map_reduce_with_state(count_visits, None, min)
    assert [
        dataset.map_reduce_with_state(count_visits, None, min, first_states)[1] for _ in range(2)
    ] == [2, 2]


def test_streamed_dataset_retains_no_state():
    dataset = build_streamed_dataset()
    assert (
        dataset.map_reduce_with_state(
            count_visits, None, max, dataset.map_reduce_with_state(count_visits, None, max)[0]
        )[1]
        == 1
    )


def test_states_exceeding_available_memory_are_dropped(monkeypatch):
    monkeypatch.setattr("covey.dataset.dask_collections.get_available_bytes", lambda: 1000)
    dataset = DATASET_BUILDERS["uneven"]()
    assert (
        dataset.map_reduce_with_state(
            count_visits, None, max, dataset.map_reduce_with_state(count_visits, None, max)[0]
        )[1]
        == 1
    )


def test_outputs_are_lazy_and_match_input_chunks():
    sums = DATASET_BUILDERS["uneven"]().collect_outputs(write_row_sums, np.float64)
    assert sums.chunks == (PARTITION_SIZES,)
    assert_allclose(sums.compute(), X.sum(axis=1))


def test_sparse_chunks_stay_sparse():
    lazy = da.from_array(X.clip(0), chunks=(30, 3)).map_blocks(sparse.csr_matrix)
    dataset = build_validated_dataset(lazy, accept_sparse=True)
    assert dataset.is_sparse
    assert_array_equal(dataset.take(np.array([70, 3])).values.toarray(), X.clip(0)[[70, 3]])


LAZY_X = da.from_array(X, chunks=30)
build_lazy_column = partial(da.from_array, chunks=40)


@pytest.mark.parametrize(
    ("values", "weights", "expected_message"),
    [
        (LAZY_X[:0], None, "no rows"),
        (LAZY_X[:, 0], None, "reshape"),
        (dd.from_pandas(pd.Series(WEIGHTS)), None, "to_frame"),
        (LAZY_X, build_lazy_column(np.ones(99)), "X has 100 rows"),
        (LAZY_X, build_lazy_column(np.where(WEIGHTS == 95, -1, 1)), "-1.0 in row 95"),
        (LAZY_X, build_lazy_column(np.zeros(100)), "Every sample_weight is zero"),
        (dd.from_pandas(pd.DataFrame({"a": [1], "town": ["x"]})), None, "'town'.*TableEncoder"),
    ],
)
def test_invalid_input_errors_state_cause(values, weights, expected_message):
    with pytest.raises(ValueError, match=expected_message):
        build_validated_dataset(values, weights)


def test_in_memory_validation_rejects_dask_array():
    with pytest.raises(TypeError, match=r"Dask.*compute"):
        validate_matrix(LAZY_X)
