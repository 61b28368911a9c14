import numpy as np
import pytest

from covey.numerics import gather


@pytest.mark.parametrize("shape", [(40,), (40, 3), (40, 11)])
@pytest.mark.parametrize("n_taken", [0, 1, 77])
def test_take_rows_matches_indexing(monkeypatch, shape, n_taken):
    monkeypatch.setattr(gather, "_ELEMENTS_PER_TASK", 10)
    rng = np.random.default_rng(0)
    array, row_indices = rng.random(shape), rng.integers(40, size=n_taken)
    np.testing.assert_array_equal(gather.take_rows(array, row_indices), array[row_indices])
