import pytest

from covey.runtime.slices import split_by_length, split_evenly, split_rows


@pytest.mark.parametrize(
    ("slices", "expected"),
    [
        (split_by_length(7, 3), [(0, 3), (3, 6), (6, 7)]),
        (split_by_length(0, 3), []),
        (split_evenly(8, 3), [(0, 2), (2, 5), (5, 8)]),
        (split_rows(5, 4, 9), [(0, 2), (2, 4), (4, 5)]),
        (split_rows(2, 100, 9), [(0, 1), (1, 2)]),
        (split_rows(5, 100, 9, min_rows=4), [(0, 4), (4, 5)]),
        (split_rows(5, 0, 9), [(0, 5)]),
    ],
)
def test_slice_bounds(slices, expected):
    assert [(item.start, item.stop) for item in slices] == expected
