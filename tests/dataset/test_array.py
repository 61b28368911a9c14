import operator
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from scipy import sparse

from covey.dataset.array import ArrayDataset, compute_block_edges
from covey.runtime.memory import require_memory

X = np.arange(30).reshape(10, 3)
EDGES = [0, 1, 4, 4, 10]


def copy_values(block, _, out):
    out[:] = block.values.toarray() if sparse.issparse(block.values) else block.values


@given(st.integers(1, 10**8), st.integers(0, 10**5), st.integers(0, 10**9))
def test_blocks_are_nonempty_and_cover_all_rows(n_rows, n_columns, work):
    edges = compute_block_edges(min(n_rows, 10**10 // (n_columns + 1)), n_columns, work)
    assert edges[0] == 0
    assert edges[-1] == min(n_rows, 10**10 // (n_columns + 1))
    assert all(start < stop for start, stop in pairwise(edges))


@pytest.mark.parametrize(
    ("values", "dtype"),
    [
        (X, "f8"),
        (X.astype("u1"), "f4"),
        (np.asfortranarray(X, "f4"), "f4"),
        (X.astype(">f8"), "f8"),
    ],
)
def test_kernels_see_one_array_type_for_each_dtype(values, dtype):
    def describe_block(block):
        return {(block.values.dtype, block.values.flags.c_contiguous, block.values.flags.writeable)}

    dataset = ArrayDataset(values, edges=EDGES)
    assert dataset.reduce(describe_block, operator.or_) == {(np.dtype(dtype), True, False)}
    assert values.flags.writeable


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_blocks_and_take_return_expected_rows(container):
    dataset = ArrayDataset(container(X), np.arange(10.0), edges=EDGES)
    assert_array_equal(dataset.collect_outputs(copy_values, float, 3), X)
    taken, out = dataset.take(np.array([7, 2])), np.empty((2, 3))
    copy_values(taken, None, out)
    assert_array_equal(out, X[[7, 2]])
    assert_array_equal(taken.weights, [7, 2])


def test_block_states_persist_between_passes():
    def step(block, state, increment):
        state = (block.start if state is None else state) + increment
        return state, [state]

    dataset = ArrayDataset(X, edges=EDGES)
    states, _ = dataset.map_reduce_with_state(step, 100, operator.add)
    assert dataset.map_reduce_with_state(step, 100, operator.add, states)[1] == [200, 201, 204, 204]


def test_map_transforms_blocks_without_changing_source():
    dataset = ArrayDataset(X, edges=EDGES)
    mapped = dataset.map(lambda block: block._replace(values=-block.values[:, :1]), n_columns=1)
    assert_array_equal(mapped.collect_outputs(copy_values, float, mapped.n_columns), -X[:, :1])
    assert_array_equal(mapped.take(np.array([2])).values, [[-6]])
    assert_array_equal(dataset.collect_outputs(copy_values, float, 3), X)


def test_memory_error_reports_required_size():
    with pytest.raises(MemoryError, match=r"The matrix needs 4\.0 PB, but .* free. Use Ward\."):
        require_memory(4e15, "The matrix", "Use Ward.")
