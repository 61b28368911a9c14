import pytest

from covey.plot.text import format_compact_number


@pytest.mark.parametrize(
    ("value", "expected"),
    [(999_999, "1M"), (-999_999_999, "-1B"), (250_400, "250k"), (9999, "9999")],
)
def test_compact_number_takes_suffix_after_rounding(value, expected):
    assert format_compact_number(value) == expected
