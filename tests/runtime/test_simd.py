import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from covey.runtime.jit import kernel
from covey.runtime.simd import vector
from covey.runtime.simd.permute import append_lanes
from covey.runtime.simd.vector import LANES, load, store


@kernel
def apply_operators(a, b, out):
    x, y = load(a, 0), load(b, 0)
    total = x
    total += y
    store(out, 0, total)
    store(out, LANES, (x - y) * x / y)
    store(out, 2 * LANES, vector.sqrt(abs(-x)))
    store(out, 3 * LANES, vector.fma(x, y, vector.splat(a[0])))
    store(out, 4 * LANES, vector.minimum(x, y) - vector.maximum(x, y))
    store(out, 5 * LANES, vector.where((x < y) & (x >= -y), x, y))
    return vector.sum_lanes(x), vector.min_lanes(x), vector.max_lanes(x)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_arithmetic_matches_numpy(dtype):
    a, b = np.random.default_rng(0).normal(size=(2, LANES)).astype(dtype)
    out = np.empty((6, LANES), dtype)
    reductions = apply_operators(a, b, out)
    selected = np.where((a < b) & (a >= -b), a, b)
    expected = a + b, (a - b) * a / b, np.sqrt(abs(a)), a * b + a[0], -abs(a - b), selected
    assert_allclose(out, expected, rtol=1e-5)
    assert_allclose(reductions, (a.sum(), a.min(), a.max()), rtol=1e-5)


@kernel
def find_missing(values, lane_indices):
    x = load(values, 0)
    count = append_lanes(lane_indices, 0, vector.get_lane_indices(), x != x)
    return count, vector.count_trailing_zeros(vector.pack_mask(x != x))


def test_mask_selects_nan_lanes():
    values, lane_indices = np.ones(LANES), np.full(LANES, -1, np.int32)
    values[[3, 6]] = np.nan
    assert find_missing(values, lane_indices) == (2, 3)
    assert_array_equal(lane_indices[:2], [3, 6])


@kernel
def copy_partial(values, n_read, out, n_written):
    vector.store_partial(
        out, 0, vector.convert(vector.load_partial(values, 0, n_read), out.dtype), n_written
    )


@pytest.mark.parametrize("dtype", [np.uint8, np.int32, np.float32])
def test_partial_load_and_store_respect_count(dtype):
    out = np.full(LANES, -1.0)
    copy_partial(np.array([200, 2, 3, 4], dtype), 3, out, 5)
    assert_array_equal(out[:6], [200, 2, 3, 0, 0, -1])
