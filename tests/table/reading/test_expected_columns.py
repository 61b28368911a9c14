"""The columns of an earlier table identify the header and the text columns in one read."""

import pytest

from covey.table.reading.expected_columns import ExpectedColumns

YEARS = ExpectedColumns(("2020", "2021"))
ANSWERS = ExpectedColumns(("column_1", "column_2"), assumes_no_header=True)


@pytest.mark.parametrize(
    ("text", "expected", "options", "rows"),
    [
        ("2020,2021\n1999,2005\n", YEARS, {}, [(1999, 2005)]),
        ("2020,2021\n1999,2005\n", YEARS, {"header": False}, [(2020, 2021), (1999, 2005)]),
        ("2020,7\n1999,8\n", YEARS, {}, [(2020, 7), (1999, 8)]),
        ("red,low\nblue,high\n", ANSWERS, {}, [("red", "low"), ("blue", "high")]),
        ("Column 1,Column 2\nblue,high\n", ANSWERS, {}, [("blue", "high")]),
        ("Zip Code,n\n1234,5\n", ExpectedColumns(text=("zip_code",)), {}, [("1234", 5)]),
    ],
)
def test_expected_columns_resolve_header_and_text(read_content, text, expected, options, rows):
    assert read_content(text, expected_columns=expected, **options).table.rows() == rows
