"""Column type inference: numbers, dates, booleans, missing values and invalid values."""

from datetime import date, datetime, timedelta

import polars as pl
import pytest

from covey.table.reading import ReadError
from covey.table.reading.inference import dates


@pytest.fixture
def parse_column(read_content):
    """Return a function that reads `cells` as column "x" and returns its values and the notes.

    The file's other column is text, so it gives no evidence about the number format.
    """

    def read_column(cells, separator="\t", **options):
        rows = "".join(f'r{row}{separator}"{cell}"\n' for row, cell in enumerate(cells))
        result = read_content(f"key{separator}x\n{rows}", header=True, **options)
        return result.table["x"].to_list(), " ".join(result.notes)

    return read_column


def test_raw_text_is_preserved_and_missing_tokens_are_reported(read_content):
    result = read_content("id,country,car,price\n007,NA,None,1.50\n008,DE,Fiat,+2\n")
    assert result.table.rows() == [("007", None, "None", 1.5), ("008", "DE", "Fiat", 2.0)]
    assert result.as_typed().rows() == [("007", "NA", "None", "1.50"), ("008", "DE", "Fiat", "+2")]
    assert result.notes == ("Took 'NA' for a missing value in 'country'.",)


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1", "-2", "+3"], [1, -2, 3]),
        (["9007199254740993", "1"], [9007199254740993, 1]),
        ([".5", "3.", "1e-3", "2E+2"], [0.5, 3.0, 0.001, 200.0]),
        (["1.234", "5.678"], [1.234, 5.678]),
        (["007.5", "012.0"], [7.5, 12.0]),
        (["1,234.5", "2,000", "7"], [1234.5, 2000.0, 7.0]),
        (["1.234,5", "2.000", "7"], [1234.5, 2000.0, 7.0]),
        (["1,234", "0,5"], [1.234, 0.5]),
        (["1,234", "1,234,567", "12,34,567"], [1234, 1234567, 1234567]),
        (["1.234", "1.234.567"], [1234, 1234567]),
        (["1\xa0234,5", "2\u202f000", "3 000"], [1234.5, 2000.0, 3000.0]),
        (["1'234.5", "2\u2019000"], [1234.5, 2000.0]),
        (["1.5", "2,5"], [1.5, 2.5]),
        (["1,5E-3", "2,5"], [0.0015, 2.5]),
        (["$1,200", "-$5", "$-6", "($7)", "$ (8)"], [1200, -5, -6, -7, -8]),
        (["$1,200.50", " $-   ", "$3.00"], [1200.5, 0.0, 3.0]),
        (["12,50 €", "3 €"], [12.5, 3.0]),
        (["USD 12", "USD 3"], [12, 3]),
        (["12.3%", "-7 %", "100%"], [0.123, -0.07, 1.0]),
        (["12%", "15", "20%"], [0.12, 0.15, 0.2]),
        (["12%", "0.15", "20%"], [0.12, 0.15, 0.2]),
        (["\u22125", "6-", "\uff11\uff12"], [-5, -6, 12]),
        (["1.5", "inf", "-Inf"], [1.5, float("inf"), float("-inf")]),
        ([".a", "2.5", ".z", "#ERROR!"], [None, 2.5, None, None]),
        (["TRUE", "false", "NA"], [True, False, None]),
        (["1", "NA", "n/a", "?", "", "-", "None", "NaN", "#DIV/0!", "2"], [1, *[None] * 8, 2]),
    ],
    ids=str,
)
def test_numbers_booleans_and_missing_values_are_parsed(parse_column, cells, expected):
    actual, _ = parse_column(cells)
    assert actual == expected
    assert list(map(type, actual)) == list(map(type, expected))


@pytest.mark.parametrize(
    "cells",
    [
        ["0001", "0002"],
        ["90210", "02134"],
        ["12345678901234567890", "1"],
        ["$5", "€6"],
        ["1,2", "1,2,3", "2", "3,4"],
        ["1-2", "3-4"],
        ["1.2.10", "1.3.11"],
        ["10.0.0.1", "192.168.100.200"],
        ["10²", "10³"],
        ["None", "-", "unknown", "Fiat"],
        ["true", "false", "maybe"],
        ["0", "1", "2", "3+"] * 30,
        ["1"] * 300 + ["007"],
    ],
    ids=lambda cells: str(cells[-3:]),
)
def test_number_like_text_stays_text(parse_column, cells):
    assert parse_column(cells)[0] == cells


def test_text_is_stripped_and_nfc_normalized(parse_column):
    assert parse_column([" Zoe\u0308\xa0", "Zoë"])[0] == ["Zoë", "Zoë"]


@pytest.mark.parametrize(
    ("cells", "separator"),
    [
        (["7", "1.234"], ";"),
        (["7", "1,234"], "\t"),
        (["950", "1.234", "12.500"], ","),
        (["7 €", "1.234 €"], "\t"),
    ],
)
def test_ambiguous_separator_requires_decimal_option(parse_column, cells, separator):
    with pytest.raises(ReadError, match=f"Line 3 has '{cells[1]}' in 'x'") as error_info:
        parse_column(cells, separator)
    assert error_info.value.option == "decimal"
    parsed_values = {parse_column(cells, separator, decimal=decimal)[0][1] for decimal in ".,"}
    assert parsed_values == {1.234, 1234}


def test_other_columns_resolve_decimal_separator(read_content):
    assert read_content("a;b\n1.234;0,5\n").table.row(0) == (1234, 0.5)
    assert read_content("a;b\n1.234;0.5\n").table.row(0) == (1.234, 0.5)
    assert read_content("a;b\n1,234;0.5\n").table.row(0) == (1234, 0.5)


def test_multi_select_column_does_not_affect_decimal_separator(read_content):
    table = read_content('boxes,weight\n"1,2",1.234\n"2,3",2.345\n').table
    assert table["weight"].to_list() == [1.234, 2.345]


@pytest.mark.parametrize("n_rows", [3, 5_000])
def test_invalid_value_becomes_null_and_is_reported(parse_column, n_rows):
    values, notes = parse_column([*range(n_rows), "oops", 7])
    assert values == [*range(n_rows), None, 7]
    assert f"'oops', first in row {n_rows + 1:,}" in notes


def test_column_with_many_invalid_values_stays_text_and_is_reported(parse_column):
    cells = [*map(str, range(30)), *(f"PC {n}" for n in range(10))]
    values, notes = parse_column(cells)
    assert values == cells
    assert "Kept 'x' as text" in notes


def test_missing_option_extends_or_replaces_tokens(parse_column):
    assert parse_column(["1.5", "-99", "-99.0", "NA"], missing=[-99])[0] == [1.5, None, None, None]
    assert parse_column(["a", "Refused", "NA"], missing="refused")[0] == ["a", None, None]
    assert parse_column(["DE", "NA", ""], missing="")[0] == ["DE", "NA", None]


def test_text_option_disables_inference(parse_column):
    assert parse_column(["1", "2.50", "NA"], text=["x"])[0] == ["1", "2.50", None]
    assert parse_column(["1", "2.50"], text="x")[0] == ["1", "2.50"]
    assert "no column 'y'" in parse_column(["1"], text="y")[1]


@pytest.mark.parametrize(
    "cells",
    [
        ["2024-01-31", "2024-02-03"],
        ["2024/1/31", "2024.02.03"],
        ["31/01/2024", "03/02/2024"],
        ["1/31/2024", "2/3/2024"],
        ["1/31/24", "02-03-2024"],
        ["31 Jan 2024", "3-FEB-24"],
        ["January 31st, 2024", "Feb. 3, 2024"],
        ["2024-01-31 00:00:00", "2024-02-03 00:00:00"],
    ],
    ids=str,
)
def test_dates_are_parsed(parse_column, cells):
    assert parse_column([*cells, "NA"])[0] == [date(2024, 1, 31), date(2024, 2, 3), None]


@pytest.mark.parametrize(
    "cell",
    [
        "2024-01-31 13:05:00",
        "2024-01-31T13:05:00.000",
        "2024-01-31T13:05Z",
        "2024-01-31T18:35:00+05:30",
        "2024-01-31 08:05:00-05",
        "2024-01-31T18:35:00+0530",
        "2024/01/31 2:05:00 PM GMT+1",
        "1/31/2024 1:05 PM",
        "31.01.2024, 13:05",
    ],
)
def test_datetimes_are_parsed(parse_column, cell):
    assert parse_column([cell])[0] == [datetime(2024, 1, 31, 13, 5)]


def test_ambiguous_dates_stay_text_unless_order_is_resolved(read_content):
    text = "n,day\n1,01/02/2024\n2,03/04/2024\n"
    result = read_content(text)
    assert result.table["day"].dtype == pl.String
    assert result.ambiguous_dates == ("day",)
    assert "`date_format`" in result.notes[0]
    assert read_content(text, date_format="%m/%d/%Y").table[0, "day"] == date(2024, 1, 2)
    short_years = read_content(text.replace("2024", "24"), date_format="%m/%d/%Y")
    assert short_years.table[0, "day"] == date(2024, 1, 2)
    assert read_content(text.replace("/", ".")).table[0, "day"] == date(2024, 2, 1)
    assert read_content("a,b\n01/02/2024,25/02/2024\n").table[0, "a"] == date(2024, 2, 1)


def test_dates_in_both_orders_stay_text(parse_column):
    values, notes = parse_column(["31/01/2024", "01/31/2024"])
    assert values == ["31/01/2024", "01/31/2024"]
    assert "some have the day first" in notes


def test_date_format_applies_only_to_matching_columns(read_content):
    table = read_content("day,n\n20240131,7\n20240203,8\n", date_format="%Y%m%d").table
    assert table.row(0) == (date(2024, 1, 31), 7)


def test_serial_dates_require_date_like_column_name(read_content):
    table = read_content("OrderDate,birth_date,income,sales to date,updates\n" + "45322," * 5).table
    assert table.row(0) == (date(2024, 1, 31), date(2024, 1, 31), 45322, 45322, 45322)


@pytest.mark.parametrize("date_format", ["%Y-%m-%d", "%m/%d/%Y %H:%M", "%d.%m.%Y", "%d-%m-%Y %T"])
def test_single_format_fast_path_matches_general_date_parser(
    parse_column, monkeypatch, date_format
):
    datetimes = [datetime(1999, 1, 1) + n * timedelta(hours=77, seconds=61) for n in range(99)]
    cells = [timestamp.strftime(date_format) for timestamp in datetimes]
    assert len(dates.find_candidate_formats(pl.Series(cells))) == 1
    fast_path_result = parse_column(cells)
    monkeypatch.setattr(dates, "find_candidate_formats", lambda sample: [])
    assert parse_column(cells) == fast_path_result
    assert [value.strftime(date_format) for value in fast_path_result[0]] == cells


def test_impossible_date_is_invalid_value(parse_column):
    values, notes = parse_column(["2023-02-28", "2023-02-30", "2023-03-01"])
    assert values == [date(2023, 2, 28), None, date(2023, 3, 1)]
    assert "'2023-02-30'" in notes


@pytest.mark.parametrize(
    ("rows", "decimal"),
    [("1,5;2", ","), ("1.5;2", "."), ("1;2", None), ("1.5;2,5", None), ("$1,234;2", ".")],
)
def test_result_reports_decimal_separator(read_content, rows, decimal):
    assert read_content(f"a;b\n{rows}\n").decimal == decimal


@pytest.mark.parametrize(
    ("training_text", "scoring_text", "expected"),
    [
        ("a;b\n1.200;0,5\n", "a;b\n1.234;1\n", 1234),
        ("a;b\n1.200;0,5\n", "a\n1.234\n", 1234),
        ("a;b\n1.200;0,5\n", "a,b\n1.234,0.5\n", 1.234),
        ("a,b\n1.200,1\n", "a;b\n1.234;1\n", 1.234),
        ('a,b\n"1,200",1\n', "a;b\n1,234;1\n", 1234),
    ],
)
def test_default_decimal_resolves_ambiguous_separator(
    read_content, training_text, scoring_text, expected
):
    assert (
        read_content(scoring_text, usual_decimal=read_content(training_text).decimal).table[0, "a"]
        == expected
    )


def test_row_of_invalid_values_is_not_second_table(read_content):
    result = read_content("age,income\n" + "31,2\n\n42,3\n" * 100 + "refused,unsure\n53,4\n")
    assert result.table.rows()[-2:] == [(None, None), (53, 4)]
