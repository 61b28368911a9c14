import numpy as np

from covey.numerics.sampling import draw_row_uniforms


def test_row_uniforms_do_not_depend_on_partitioning():
    partitions = [
        draw_row_uniforms([3, 1], start, n_rows) for start, n_rows in [(0, 7), (7, 0), (7, 93)]
    ]
    expected = np.random.default_rng([3, 1]).random(100)
    np.testing.assert_array_equal(np.concatenate(partitions), expected)
