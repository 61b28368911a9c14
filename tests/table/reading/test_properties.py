"""Random tables round-trip in random dialects, and the fast paths match the general parser."""

import csv
import io
from dataclasses import dataclass
from datetime import date
from unittest import mock

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

from covey.table.reading import ReadError
from covey.table.reading.csv import fast_path, reader
from covey.table.reading.inference import columns

# The function-scoped fixture is safe to reuse: it overwrites its file for each example.
PROPERTY_SETTINGS = settings(
    max_examples=150,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
WORDS = ["red", "Zoë", "two words", "a,b", "a;b", 'say "hi"', "it's", "two\nlines", "x|y", "None x"]
VALUE_STRATEGIES = {
    "count": st.integers(-(10**7), 10**7),
    "amount": st.integers(-(10**8), 10**8).map(lambda cents: cents / 100),
    "word": st.sampled_from(WORDS),
    "flag": st.booleans(),
    "day": st.dates(date(1950, 1, 1), date(2050, 1, 1)),
    "code": st.integers(0, 99).map("{:04}".format),
}


@dataclass
class WriterDialect:
    separator: str
    decimal: str
    has_thousands_separator: bool
    date_format: str
    missing: str
    quoting: int
    line_end: str
    encoding: str
    title: str
    has_trailing_separator: bool
    has_empty_row: bool

    def format_value(self, value):
        if value is None:
            return self.missing or ("NA" if self.separator == " " else "")
        if isinstance(value, date):
            return value.strftime(self.date_format)
        if isinstance(value, str | bool):
            return str(value)
        digits = format(
            value, "," * self.has_thousands_separator + (".2f" if isinstance(value, float) else "")
        )
        return digits.translate(str.maketrans(".,", ",.")) if self.decimal == "," else digits

    def write(self, names, rows):
        text = io.StringIO()
        text.write(self.title)
        writer = csv.writer(
            text, delimiter=self.separator, quoting=self.quoting, lineterminator="\n"
        )
        extra = [""] * (self.has_trailing_separator and self.separator != " ")
        writer.writerow(names + extra)
        for row in rows:
            writer.writerow([*map(self.format_value, row), *extra])
            text.write("\n" * (self.has_empty_row and row is rows[1]))
        return text.getvalue().replace("\n", self.line_end).encode(self.encoding)


dialects = st.builds(
    WriterDialect,
    separator=st.sampled_from(",;\t| "),
    decimal=st.sampled_from(".,"),
    date_format=st.sampled_from(["%Y-%m-%d", "%d.%m.%Y", "%d %b %Y", "%Y/%m/%d"]),
    missing=st.sampled_from(["", "NA", "N/A", "?", "NaN"]),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    line_end=st.sampled_from(["\n", "\r\n", "\r"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    title=st.sampled_from(["", "Results\n", "Sales, by region\n\n", "# saved 2024-01-31\n"]),
)


@st.composite
def tables(draw):
    """Draw column names and rows. The first column has floats and no nulls, so no row is empty."""
    kinds = [
        "amount",
        *draw(st.lists(st.sampled_from(list(VALUE_STRATEGIES)), min_size=1, max_size=5)),
    ]
    row = st.tuples(
        VALUE_STRATEGIES["amount"], *(VALUE_STRATEGIES[kind] | st.none() for kind in kinds[1:])
    )
    names = [f"{kind}_{index}" for index, kind in enumerate(kinds)]
    return names, draw(st.lists(row, min_size=3, max_size=12))


@settings(PROPERTY_SETTINGS, max_examples=35)
@given(tables(), dialects)
def test_table_round_trips_in_any_dialect(read_content, table, dialect):
    names, rows = table
    result = read_content(dialect.write(names, rows))
    assert (result.table.columns, result.table.rows()) == (names, rows)
    raw_rows = [[cell or "" for cell in row] for row in result.as_typed().rows()]
    assert raw_rows == [
        [dialect.format_value(value).replace("\n", dialect.line_end) for value in row]
        for row in rows
    ]


CELLS = [
    *("1", "-2", "007", "+07", "1.5", "1.234", "1e3", "inf", "9" * 20, " 3", "4 ", "\t7"),
    *("", " ", "NaN", "NA", "?", "x", "# c", ",", "\n"),
    *('"6"', '"a,b"', '"a\n\nb"', '""', ' "q"', '5"', '"', '"a"b', '"a\nb,"'),
]


def try_read(read, text, **options):
    """Return the notes and the table, or the ReadError message and None."""
    try:
        result = read(text, **options)
    except ReadError as error:
        return str(error), None
    return result.notes, result.table


REGULAR_ROWS_BY_SEPARATOR = {
    ",": "1,2.5,3\n",
    "\t": "1\t2.5\tred\nNA\tNA\t\n",
    ";": "1;2,5;?\n2;3;4,75\n",
    " ": "  1  2.5\t3 \n",
}


@pytest.mark.parametrize("separator", REGULAR_ROWS_BY_SEPARATOR)
@settings(PROPERTY_SETTINGS, max_examples=20)
@given(
    st.lists(st.lists(st.sampled_from(CELLS), min_size=2, max_size=3), max_size=1),
    st.lists(st.tuples(*[st.sampled_from(CELLS)] * 3), min_size=1, max_size=3),
    st.sampled_from([31, 200, 9999]),
)
def test_fast_paths_match_general_parser(
    read_content, separator, ragged_rows, trailing_rows, block_bytes
):
    # These rows follow the sample, so only the whole-file checks can detect them.
    last_rows = "".join(separator.join(row) + "\n" for row in trailing_rows + ragged_rows)
    regular_rows = REGULAR_ROWS_BY_SEPARATOR[separator]
    regular_rows *= 200 // regular_rows.count("\n")
    text = separator.join("abc") + "\n" + regular_rows + last_rows
    with mock.patch.object(fast_path, "_BLOCK_BYTES", block_bytes):
        fast_notes, fast_table = try_read(read_content, text)
    with (
        mock.patch.object(reader, "_try_read_directly", return_value=None),
        mock.patch.object(reader, "infer_native_format", return_value=None),
        mock.patch.object(columns.ColumnTypeInferrer, "_try_clean_numbers", return_value=None),
        mock.patch.object(columns.ColumnTypeInferrer, "_is_clearly_text", return_value=False),
    ):
        slow_notes, slow_table = try_read(read_content, text)
    assert fast_notes == slow_notes
    if slow_table is not None:
        assert_frame_equal(fast_table, slow_table, check_exact=True)


@PROPERTY_SETTINGS
@given(
    st.lists(st.sampled_from([*CELLS, *',,;;\t|\n\n\n  "#%$-', "Total", "1/2/2024"]), max_size=25)
)
def test_arbitrary_text_is_read_or_raises_single_line_error(read_content, tokens):
    notes, table = try_read(read_content, "".join(tokens))
    assert "\n" not in "".join(notes)
    assert table is None or not table.is_empty()
