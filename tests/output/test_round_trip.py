"""Carried values round-trip through every input and output format, so they work as join keys."""

import csv
import json
import zipfile
from codecs import BOM_UTF8
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from functools import cache
from pathlib import Path
from uuid import UUID
from zoneinfo import ZoneInfo

import fastexcel
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pyreadstat
import pytest
import xlsxwriter
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from polars.testing import assert_frame_equal
from typer.testing import CliRunner

import covey
from covey.analysis.summary.summary import summarize_scoring
from covey.api import save_scoring_result
from covey.cli.main import app

ROW_COUNT = 24
X = [round(index % 2 * 10 + index / 16 + 0.03125, 5) for index in range(ROW_COUNT)]
LONG_IDS = [Decimal(123456789012345600 + index) for index in range(ROW_COUNT)]
STREAMING_OPTIONS = {"memory": "1kB"}


@pytest.fixture(autouse=True)
def use_small_partitions_in_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("covey.analysis.streaming_inputs._PARTITION_BYTES", 400)


@cache
def fit_model():
    return covey.explore({"x": X}, 2).model


def repeat_in_blocks(values):
    """Return ROW_COUNT values in blocks, so that streamed partitions differ from each other."""
    return [values[index * len(values) // ROW_COUNT] for index in range(ROW_COUNT)]


def write_csv(columns, path="input.csv", encoding="utf-8"):
    with Path(path).open("w", newline="", encoding=encoding) as file:
        csv.writer(file).writerows([["x", *columns], *zip(X, *columns.values(), strict=True)])
    return path


def write_workbook(columns, path="input.xlsx"):
    formats = {timedelta: "[h]:mm:ss", date: "d/m/yyyy", datetime: "d/m/yyyy h:mm"}
    with xlsxwriter.Workbook(path) as book:
        sheet = book.add_worksheet()
        for column, (name, cells) in enumerate({"x": X, **columns}.items()):
            for row, cell in enumerate([name, *cells]):
                if isinstance(cell, str):
                    sheet.write_string(row, column, cell)
                else:
                    number_format = {"num_format": formats.get(type(cell), "General")}
                    sheet.write(row, column, cell, book.add_format(number_format))
    return path


def write_arff(frame, path):
    attributes = [
        f"@attribute {name} {{{','.join(map(repr, sorted(set(frame[name]))))}}}" for name in frame
    ]
    rows = [",".join(map(repr, row)) for row in frame.itertuples(index=False)]
    lines = ["@relation input", "@attribute x real", *attributes[1:], "@data", *rows]
    Path(path).write_text("\n".join(lines))


# Each function writes a pandas frame to a path.
STORED_FORMATS = {
    "sav": pyreadstat.write_sav,
    "dta": pyreadstat.write_dta,
    "sas7bdat": pyreadstat.write_sas7bdat,
    "feather": pd.DataFrame.to_feather,
    "json lines": lambda frame, path: Path(path).write_text(
        "\n".join(map(json.dumps, frame.to_dict("records")))
    ),
    "json": lambda frame, path: Path(path).write_text(json.dumps(frame.to_dict("records"))),
    "arff": write_arff,
}


def read_csv_output(directory="out"):
    with Path(directory, "rows.csv").open(newline="", encoding="utf-8-sig") as file:
        header, *rows = csv.reader(file)
    return dict(zip(header, map(list, zip(*rows, strict=True)), strict=True))


def read_xlsx_output(name, path="out/rows.xlsx"):
    """Return a column with each cell in its stored type."""
    book = fastexcel.read_excel(path)
    text, number, boolean, duration = (
        book.load_sheet(0, dtypes=dtype).to_polars()[name]
        for dtype in ("string", "float", "boolean", "duration")
    )
    return [
        cells[1] if cells[2] is not None else cells[3] if cells[3] is not None else cells[0]
        for cells in zip(text, number, boolean, duration, strict=True)
    ]


def apply_and_save(table, formats=("csv", "xlsx", "parquet"), **options):
    """Write out/rows.* in each format, in its own directory, and return `rows` in memory."""
    model = fit_model()
    scored = model.apply(table, **options)
    for name in formats:
        save_scoring_result(scored, summarize_scoring(model, scored), Path(name), name)
    return scored.rows if isinstance(scored.rows, pl.DataFrame) else pl.concat(scored.rows)


def assert_cells_recoverable(cells, values):
    """Assert that each value equals its cell as text or number, and that none are merged."""
    for cell, value in zip(cells, values, strict=True):
        if isinstance(value, int | float):
            assert Decimal(cell) == Decimal(repr(value))
            assert not cell.startswith(("+", "00"))
        else:
            assert value == cell
    assert len(set(values)) == len(set(cells))


digits = st.text("0125", min_size=1, max_size=3)
numerals = st.one_of(
    st.builds(
        "{}.{}".format, st.sampled_from([1, 25, 250]), st.text("015", min_size=1, max_size=2)
    ),
    st.integers(1, 250).map(str),
    st.integers(10**15, 10**21).map(str),
    st.builds("{}.{}".format, st.integers(10**8, 10**12), st.integers(10**8, 10**12)),
    st.builds("+49{}".format, digits),
    st.builds("00{}".format, digits),
    st.builds("{}E{}".format, st.integers(1, 12), st.integers(1, 9)),
)
words = st.sampled_from(["<0.5", "unknown", "Zoë", " padded ", "a,b", 'say "a"', "10-11-12"])
text_columns = st.tuples(st.lists(numerals, min_size=1, max_size=3), st.lists(words, max_size=1))


@settings(max_examples=5, phases=[Phase.generate])
@given(st.lists(text_columns, min_size=6, max_size=6))
@pytest.mark.parametrize("source", ["csv", "streamed csv", "workbook", "parquet", "pandas"])
def test_text_round_trips_through_all_formats(source, column_samples):
    columns = {
        f"c{index}": [*repeat_in_blocks(numbers)[len(invalid_values) :], *invalid_values]
        for index, (numbers, invalid_values) in enumerate(column_samples)
    }
    if source == "streamed csv":
        rows = apply_and_save(write_csv(columns, "streamed.csv"), ["parquet"], **STREAMING_OPTIONS)
        assert_frame_equal(rows, fit_model().apply("streamed.csv").rows)
    elif source == "pandas":
        rows = apply_and_save(pd.DataFrame({"x": X, **columns}))
    elif source == "parquet":
        pl.DataFrame({"x": X, **columns}).write_parquet("input.parquet")
        rows = apply_and_save("input.parquet")
    else:
        rows = apply_and_save((write_csv if source == "csv" else write_workbook)(columns))
    assert_frame_equal(pl.read_parquet("parquet/rows.parquet"), rows)
    for name, cells in columns.items():
        assert_cells_recoverable(cells, rows[name].to_list())
        if source != "streamed csv":
            assert read_csv_output("csv")[name] == cells
            assert_cells_recoverable(cells, read_xlsx_output(name, "xlsx/rows.xlsx"))
        if "csv" not in source:
            assert rows[name].to_list() == read_xlsx_output(name, "xlsx/rows.xlsx") == cells


@settings(max_examples=3, phases=[Phase.generate])
@given(
    st.lists(numerals | st.sampled_from(["NA", "Zoë", "a,b", "2024-01-31"]), min_size=3, max_size=6)
)
@pytest.mark.parametrize("source", STORED_FORMATS)
def test_stored_formats_round_trip_through_all_formats(source, texts):
    cells = repeat_in_blocks(texts)
    STORED_FORMATS[source](pd.DataFrame({"x": X, "key": cells}), "input")
    rows = apply_and_save("input")
    assert_frame_equal(pl.read_parquet("parquet/rows.parquet"), rows)
    assert rows["key"].to_list() == read_csv_output("csv")["key"] == cells
    assert read_xlsx_output("key", "xlsx/rows.xlsx") == cells
    assert rows["x"].to_list() == read_xlsx_output("x", "xlsx/rows.xlsx") == X


def test_labeled_and_missing_codes_are_carried_as_stored():
    codes = repeat_in_blocks([1, 2, 3, 99])
    pyreadstat.write_sav(
        pd.DataFrame({"x": X, "q": codes}),
        "input.sav",
        variable_value_labels={"q": {1: "low", 2: "mid", 3: "high", 99: "refused"}},
        missing_ranges={"q": [99]},
    )
    assert apply_and_save("input.sav")["q"].to_list() == codes
    assert read_csv_output("csv")["q"] == list(map(str, codes))
    assert read_xlsx_output("q", "xlsx/rows.xlsx") == codes


def make_decimals(precision, scale):
    limit = 10**precision - 1
    return st.integers(-limit, limit).map(lambda unscaled: Decimal(f"{unscaled}e-{scale}"))


# Each Arrow type, its values, and the function that parses their text.
ARROW_COLUMNS = {
    "int64": (pa.int64(), st.integers(-(2**63), 2**63 - 1), int),
    "float64": (pa.float64(), st.floats(-1e300, 1e300, allow_subnormal=False), float),
    "decimal_id": (pa.decimal128(18, 0), make_decimals(18, 0), Decimal),
    "decimal128": (pa.decimal128(38, 10), make_decimals(38, 10), Decimal),
    "decimal256": (pa.decimal256(76, 38), make_decimals(76, 38), Decimal),
    "uuid": (pa.uuid(), st.uuids(), UUID),
    "json": (pa.json_(), st.lists(st.integers()).map(json.dumps), str),
    "time": (pa.time64("us"), st.times(), time.fromisoformat),
    "timestamp": (pa.timestamp("us"), st.datetimes(), datetime.fromisoformat),
}
arrow_columns = st.fixed_dictionaries(
    {name: st.lists(spec[1], min_size=1, max_size=3) for name, spec in ARROW_COLUMNS.items()}
)


@settings(max_examples=4, phases=[Phase.generate])
@given(arrow_columns)
@pytest.mark.parametrize("source", ["parquet", "no arrow schema", "streamed", "arrow"])
def test_arrow_values_round_trip_through_all_formats(source, column_samples):
    columns = {name: repeat_in_blocks([*values, None]) for name, values in column_samples.items()}
    arrays = {name: pa.array(cells, ARROW_COLUMNS[name][0]) for name, cells in columns.items()}
    table = pa.table({"x": X, **arrays})
    pq.write_table(table, "input.parquet", 7, store_schema=source != "no arrow schema")
    if source == "streamed":
        apply_and_save("input.parquet", ["parquet"], **STREAMING_OPTIONS)
    else:
        apply_and_save(table if source == "arrow" else "input.parquet")
    saved = pq.read_table("parquet/rows.parquet")
    for name, cells in columns.items():
        assert saved[name].to_pylist() == cells
        if source == "streamed":
            continue
        parse = ARROW_COLUMNS[name][2]
        assert [parse(text) if text else None for text in read_csv_output("csv")[name]] == cells
        for expected, cell in zip(cells, read_xlsx_output(name, "xlsx/rows.xlsx"), strict=True):
            if isinstance(cell, str):
                assert parse(cell) == expected
            elif isinstance(cell, float):
                assert Decimal(repr(cell)) == Decimal(str(expected))
            else:
                assert (cell is None) == (expected is None)


@pytest.mark.parametrize("options", [{}, STREAMING_OPTIONS], ids=["in memory", "streamed"])
def test_csv_columns_are_parsed_only_if_lossless(options):
    parsed_columns = {
        "count": (["7", "-3", "NA", ""], [7, -3, None, None]),
        "price": (["1.50", "2.25", "3.00"], [1.5, 2.25, 3.0]),
        "python": (["5.0", "2.25", "1e-05", "0.30000000000000004"], [5, 2.25, 1e-5, 0.1 + 0.2]),
        "r": (["5", "2.25", "1e+20"], [5, 2.25, 1e20]),
        "numpy": ([f"{0.1:.18e}", f"{-1 / 3:.18e}"], [0.1, -1 / 3]),
        "money": (["$1,200.50", "$3"], [1200.5, 3]),
        "day": (["01/02/2024", "31/01/2024"], [date(2024, 2, 1), date(2024, 1, 31)]),
        "flag": (["TRUE", "FALSE"], [True, False]),
        "missing_code": (["-99", "4"], [-99, 4]),
    }
    text = {
        "diagnosis": ["250.00", "250.0", "250"],
        "version": ["1.2", "1.10"],
        "padded": ["401.9", "038.9"],
        "phone": ["+4915112000000", "+4915112000001"],
        "well": ["1E2", "100"],
        "long": ["1234567890123456.78", "1234567890123456.79"],
        "offset": ["2024-01-31T10:00:00+02:00", "2024-01-31T09:00:00+01:00"],
        "born": ["31/01/45", "28/02/45"],
        "country": ["NA", "DE "],
    }
    columns = {name: cells for name, (cells, _) in parsed_columns.items()} | text
    columns = {name: repeat_in_blocks(cells) for name, cells in columns.items()}
    columns["dose"] = [*map(str, X[1:]), "<0.5"]
    analysis = covey.explore(write_csv(columns), 2, use=["x"], missing=-99, **options)
    analysis.save("out", format="parquet")
    saved = pl.read_parquet("out/rows.parquet")
    assert_frame_equal(saved, pl.concat(analysis.rows) if options else analysis.rows)
    for name, cells in columns.items():
        expected = repeat_in_blocks(parsed_columns[name][1]) if name in parsed_columns else cells
        assert saved[name].to_list() == analysis.rows[name].to_list() == expected, name


CARRIED_KEYS = {
    "host": ["192.168.100.200", "10.100.200.101"],
    "tax_number": ["123 456 789", "987.654.321"],
    "date_id": [45322, 45323],
    "underflow": ["0.5", "1e-999"],
    "overflow": ["0.5", "1e+999"],
    "in_range": [0.0, 1e-300, 0.5],
}


@pytest.mark.parametrize("source", ["csv", "streamed csv", "workbook"])
@pytest.mark.parametrize("name", CARRIED_KEYS)
def test_keys_that_parse_as_other_values_are_carried(name, source):
    cells = repeat_in_blocks(CARRIED_KEYS[name])
    path = (write_workbook if source == "workbook" else write_csv)({name: cells})
    if source == "streamed csv":
        rows = apply_and_save(path, ["parquet"], **STREAMING_OPTIONS)
    else:
        rows = apply_and_save(path, ["parquet", "xlsx"])
        assert read_xlsx_output(name, "xlsx/rows.xlsx") == cells
    assert rows[name].to_list() == pl.read_parquet("parquet/rows.parquet")[name].to_list() == cells


@pytest.mark.parametrize("options", [{}, STREAMING_OPTIONS], ids=["in memory", "streamed"])
def test_clustered_grouped_digits_stay_text_if_streamed_or_ip_addresses(options):
    hosts = [f"192.168.100.{100 + 3 * index}" for index in range(ROW_COUNT)]
    sales = [1_000_000 + 1001 * index**2 for index in range(ROW_COUNT)]
    sales_cells = [f"{value:,}".replace(",", " ") for value in sales]
    path = write_csv({"host": hosts, "sales": sales_cells})
    rows = covey.explore(path, 2, use=["x", "host", "sales"], **options).rows
    assert rows["host"].to_list() == hosts
    assert rows["sales"].to_list() == (sales_cells if options else sales)


def test_long_column_is_checked_past_its_first_rows():
    values = np.random.default_rng(0).normal(50, 9, 500).round(2)
    table = pl.DataFrame({"x": values, "clean": values, "late": values}).cast(pl.String)
    table[400, "late"] = "50.10"
    table.write_csv("input.csv")
    rows = fit_model().apply("input.csv").rows
    assert rows["clean"].to_list() == values.tolist()
    assert rows["late"].to_list() == table["late"].to_list()


def test_clustered_columns_stay_numeric_unless_distinct_tokens_would_merge():
    hue, code = repeat_in_blocks(["9.40", "7.8", "13"]), repeat_in_blocks(["250.0", "250", "1.5"])
    path = write_csv({"hue": hue, "code": code})
    analysis = covey.explore(path, 2)
    for rows in (analysis.rows, analysis.model.apply(path).rows):
        assert rows["hue"].to_list() == list(map(float, hue))
        assert rows["code"].to_list() == code


@pytest.mark.parametrize("is_fixed", [False, True], ids=["shortest format", "fixed format"])
def test_one_cell_with_lost_digits_keeps_a_long_column_as_text(is_fixed):
    values = np.random.default_rng(0).random(500).tolist()
    cells = [f"{value:.18e}" if is_fixed else repr(value) for value in values]
    cells[250:252] = ["9007199.254740993", "9007199.2547409931"]
    pl.DataFrame({"x": values, "key": cells}).write_csv("input.csv")
    assert fit_model().apply("input.csv").rows["key"].to_list() == cells


def test_long_integers_survive_floats_in_another_partition():
    cells = [*(str(2**53 + index) for index in range(100)), *["7"] * 200, *["2.5"] * 100]
    pl.DataFrame({"x": 1.5, "key": cells}).write_csv("input.csv")
    assert apply_and_save("input.csv", [], **STREAMING_OPTIONS)["key"].to_list() == cells


@pytest.mark.parametrize("options", [{}, STREAMING_OPTIONS], ids=["in memory", "streamed"])
def test_line_breaks_inside_quoted_cells_are_carried(options):
    cells = repeat_in_blocks(["a\r\nb", "a\nb", "plain", "a\rb\r\n\nc"])
    path = write_csv({"note": cells, "other": cells[::-1]})
    rows = apply_and_save(path, ["parquet" if options else "csv"], **options)
    assert rows["note"].to_list() == rows["other"].to_list()[::-1] == cells
    if not options:
        assert read_csv_output("csv")["note"] == cells
    # Saved models hold these levels.
    assert set(covey.read_table(path, text=["x", "note"])["note"]) == {"a\nb", "plain", "a\nb\n\nc"}


@pytest.mark.parametrize("source", ["parquet", "streamed", "polars", "arrow"])
@pytest.mark.parametrize("dtype", [pl.Date, pl.Datetime("us"), pl.Datetime("ms", "UTC")], ids=str)
def test_infinite_dates_are_carried(dtype, source):
    limit = 2**31 - 1 if dtype == pl.Date else 2**63 - 1
    ticks = repeat_in_blocks([limit, -limit, None, 0])
    table = pl.DataFrame({"x": X, "end": pl.Series(ticks).cast(dtype)})
    table.write_parquet("input.parquet")
    if source == "streamed":
        apply_and_save("input.parquet", ["parquet"], **STREAMING_OPTIONS)
    else:
        apply_and_save({"polars": table, "arrow": table.to_arrow()}.get(source, "input.parquet"))
        for cells in read_csv_output("csv")["end"], read_xlsx_output("end", "xlsx/rows.xlsx"):
            assert [cells[0], cells[6], cells[12] or None] == ["infinity", "-infinity", None]
    assert pl.read_parquet("parquet/rows.parquet")["end"].to_physical().to_list() == ticks


def test_negative_duration_is_not_escaped_in_csv():
    apply_and_save(pl.DataFrame({"x": X, "delay": timedelta(seconds=-90)}), ["csv"])
    assert read_csv_output("csv")["delay"][0] == "-00:01:30"


def test_xlsx_keeps_numbers_in_column_with_invalid_value():
    apply_and_save(write_csv({"dose": [*X[1:], "<0.5"]}), ["xlsx"])
    assert read_xlsx_output("dose", "xlsx/rows.xlsx") == [*X[1:], "<0.5"]


def test_workbook_cells_keep_their_types():
    durations = [timedelta(hours=6), timedelta(hours=30), timedelta(days=400, seconds=1)]
    columns = {
        "elapsed": repeat_in_blocks(durations),
        "key": repeat_in_blocks([7, "7", "A7", "2024-01-01 00:00:00"]),
        "day": repeat_in_blocks([date(1900, 3, 5), date(2024, 2, 1)]),
    }
    rows = apply_and_save(write_workbook(columns))
    expected = repeat_in_blocks(["06:00:00", "30:00:00", "9600:00:01"])
    assert rows["elapsed"].to_list() == read_csv_output("csv")["elapsed"] == expected
    assert covey.read_table("input.xlsx")["elapsed"].to_list() == expected
    assert rows["day"].to_list() == columns["day"]
    for name in ("elapsed", "key"):
        assert read_xlsx_output(name, "xlsx/rows.xlsx") == columns[name]


def test_pandas_values_are_carried_unchanged():
    columns = {
        "decimal": LONG_IDS,
        "fraction": [value.scaleb(-4) for value in LONG_IDS],
        "bytes": [bytes([200 + index]) for index in range(ROW_COUNT)],
        "category": pd.Categorical(repeat_in_blocks([10, 20])),
    }
    timestamps = np.arange(ROW_COUNT).astype("M8[ns]")
    huge = [2**130 + index for index in range(ROW_COUNT)]
    rows = apply_and_save(pd.DataFrame({"x": X, **columns, "moment": timestamps, "huge": huge}))
    for name, cells in columns.items():
        assert rows[name].to_list() == list(cells)
    assert rows["moment"].to_physical().to_list() == list(range(ROW_COUNT))
    assert rows["huge"].to_list() == list(map(str, huge))
    assert read_csv_output("csv")["bytes"][0] == "0xc8"


def test_times_that_a_worksheet_would_merge_are_written_as_text():
    repeated_hour = datetime(2024, 10, 27, 2, 30, tzinfo=ZoneInfo("Europe/Berlin"))
    zoned = repeat_in_blocks([repeated_hour, repeated_hour.replace(fold=1)])
    apply_and_save(pl.DataFrame({"x": X, "zoned": zoned}), ["xlsx"])
    expected = ["2024-10-27 02:30:00+02:00", "2024-10-27 02:30:00+01:00"]
    assert read_xlsx_output("zoned", "xlsx/rows.xlsx") == repeat_in_blocks(expected)


def test_column_names_are_not_treated_as_regexes():
    columns = {"^a$": LONG_IDS, "^b$": ["text"] * ROW_COUNT}
    pl.DataFrame({"x": X, **columns}).write_parquet("input.parquet")
    assert apply_and_save("input.parquet").get_column("^a$").to_list() == LONG_IDS
    assert apply_and_save(write_csv({"^a$": X})).get_column("^a$").to_list() == X


def test_xlsx_keeps_all_digits_of_a_float():
    apply_and_save(pl.DataFrame({"x": X, "sum": 0.1 + 0.2}), ["xlsx"])
    assert b"<v>0.30000000000000004</v>" in zipfile.ZipFile("xlsx/rows.xlsx").read(
        "xl/worksheets/sheet1.xml"
    )


@pytest.mark.parametrize("command", ["pca", "tree -k 2"])
def test_pca_and_tree_carry_codes(command):
    codes = repeat_in_blocks(["250.00", "250.0", "250"])
    write_csv({"y": X[::-1], "code": codes})
    arguments = f"{command} input.csv --ignore code --format parquet --out out".split()
    assert CliRunner().invoke(app, arguments, catch_exceptions=False).exit_code == 0
    assert pl.read_parquet("out/rows.parquet")["code"].to_list() == codes


@pytest.mark.parametrize(
    ("encoding", "expects_bom"),
    [("utf-8", False), ("utf-8-sig", True), ("cp1252", True), ("utf-16", True), ("xlsx", True)],
)
def test_csv_output_has_bom_unless_input_was_plain_utf8(encoding, expects_bom):
    columns = {"café": repeat_in_blocks(["Zoë", "René", "Müller"])}
    path = write_workbook(columns) if encoding == "xlsx" else write_csv(columns, encoding=encoding)
    covey.explore(path, 2).save("out")
    for name in ("rows.csv", "profile.csv"):
        assert Path("out", name).read_bytes().startswith(BOM_UTF8) == expects_bom
    assert read_csv_output()["café"] == columns["café"]


@pytest.mark.parametrize("options", [{}, STREAMING_OPTIONS], ids=["in memory", "streamed"])
def test_decimal_codes_are_distinct_categories(options):
    codes = ["1.1", "1.10", "250", "250.0", "250.00"]
    path = write_csv({"code": repeat_in_blocks(codes)})
    analysis = covey.explore(path, 2, kinds={"code": "nominal"}, **options)
    assert sorted(analysis.model.encoding.schema.columns[1].levels) == codes
    scored = analysis.model.apply(path)
    assert scored.unseen == {}
    assert scored.labels.tolist() == analysis.labels.tolist()


@pytest.mark.parametrize("options", [{}, STREAMING_OPTIONS], ids=["in memory", "streamed"])
@pytest.mark.parametrize("scale", [0, 10])
def test_long_decimal_ids_are_not_merged_in_the_analysis(scale, options):
    stores = repeat_in_blocks(LONG_IDS[:3])
    ids = {"customer_id": LONG_IDS, "account": LONG_IDS[::-1], "store": stores}
    arrays = {name: pa.array(cells, pa.decimal128(38, scale)) for name, cells in ids.items()}
    pq.write_table(pa.table({"x": X, **arrays}), "input.parquet")
    columns = covey.explore("input.parquet", 2, **options).model.encoding.schema.columns
    assert [column.name for column in columns] == ["x", "store"]
    assert columns[1].levels == tuple(map(str, LONG_IDS[:3]))


def test_model_fitted_on_misread_cells_keeps_its_labels():
    """The levels are those that the first release read from these files."""
    hours = repeat_in_blocks([timedelta(hours=6), timedelta(hours=30), timedelta(days=70)])
    old_hours = repeat_in_blocks(["06:00:00", "1900-01-01 06:00:00", "1900-03-10"])
    stores = repeat_in_blocks([Decimal(10**17 + 1), Decimal(2 * 10**17 + 1)])
    pq.write_table(pa.table({"x": X, "key": stores}), "input.parquet")
    cases = {write_workbook({"key": hours}): old_hours, "input.parquet": list(map(float, stores))}
    for path, old_cells in cases.items():
        analysis = covey.explore({"x": X, "key": old_cells}, 2, kinds={"key": "nominal"})
        scored = analysis.model.apply(path)
        assert scored.unseen == {}
        assert scored.rows["confidence"].equals(analysis.rows["confidence"])
