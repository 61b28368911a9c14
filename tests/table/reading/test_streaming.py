"""The concatenated partitions of a stream equal the table that is read in memory."""

import gzip
import pickle
from datetime import date

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

from covey.table.reading import (
    ReadError,
    estimate_memory_bytes,
    limits,
    open_stream,
    read_source,
    read_table,
)
from covey.table.reading.csv import partitions
from covey.table.reading.csv.dialect import parse_records
from tests.table.reading.test_properties import PROPERTY_SETTINGS, dialects, tables


def assert_stream_matches_in_memory(path, partition_bytes, **options):
    expected = read_source(path, **options)
    stream = open_stream(path, piece_bytes=partition_bytes, **options)
    results = [pickle.loads(pickle.dumps(partition))() for partition in stream.pieces]
    assert [partition.table.height for partition in results] == stream.sizes
    assert_frame_equal(stream.head.table, results[0].table)
    assert_frame_equal(
        pl.concat([result.table for result in results]), expected.table, check_exact=True
    )
    assert_frame_equal(pl.concat([result.as_typed() for result in results]), expected.as_typed())
    for attribute in (
        "name",
        "path",
        "options",
        "has_header",
        "row_names",
        "ambiguous_dates",
        "decimal",
    ):
        assert getattr(stream.head, attribute) == getattr(expected, attribute)
    assert sorted(stream.head.notes) == sorted(expected.notes)
    return stream


@pytest.fixture
def write_content(tmp_path):
    def write(content):
        path = tmp_path / "table.csv"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write


@settings(PROPERTY_SETTINGS, max_examples=25)
@given(tables(), dialects, st.integers(1, 1500))
def test_stream_matches_in_memory_in_any_dialect(write_content, table, dialect, partition_bytes):
    names, rows = table
    dialect.encoding = dialect.encoding.replace("16", "8")
    # Repeat each row consecutively, so that the partitions have different type evidence.
    rows = [list(row) for row in rows for _ in range(60 // len(rows))]
    assert_stream_matches_in_memory(write_content(dialect.write(names, rows)), partition_bytes)


def make_csv(default_template, anomaly_template, anomaly_rows=range(150, 151)):
    """Return 300 rows whose `value` uses `anomaly_template` in `anomaly_rows`, else the default."""
    cells = (anomaly_template if row in anomaly_rows else default_template for row in range(300))
    rows = (f"{row},{cell.format(row + 10, row % 9 + 1)},x\n" for row, cell in enumerate(cells))
    return "id,value,kind\n" + "".join(rows)


CLEAN_CSV, SECOND_HALF = make_csv("{}", "{}"), range(150, 300)
LATE_ANOMALIES = {
    "a decimal": make_csv("{}", "2.5"),
    "empty at first": make_csv("", "{}.5", SECOND_HALF),
    "dates after NA": make_csv("NA", "2024-01-0{1}", SECOND_HALF),
    "words after dashes": make_csv("-", "red", SECOND_HALF),
    "a stray word": make_csv("{}", "oops"),
    "strays that are levels": make_csv("{1}", "9+", range(0, 300, 40)),
    "strays that are codes": make_csv("{}", "C{}", range(0, 300, 25)),
    "a padded code": make_csv("{}", "007"),
    "a huge integer": make_csv("{}", "9" * 20),
    "thousands": make_csv("{}", '"1,234,567"'),
    "a decimal comma": make_csv("1.{}", '"2,5"', range(290, 300)).replace("1.", "1.0"),
    "a late sign of the decimal mark": "a;b\n" + "1.200;x\n" * 300 + "2,5;x\n",
    "a percentage": make_csv("{}", "5%"),
    "a second currency": make_csv("${}", "€{}", SECOND_HALF),
    "a day past the twelfth": make_csv("0{1}/02/2024", "13/02/2024"),
    "a time": make_csv("2024-02-0{1}", "2024-02-01 10:30"),
    "day counts": make_csv("45{1}00", "").replace("value", "date"),
    "no day counts": make_csv("45{1}00", "7").replace("value", "date"),
    "a word among booleans": make_csv("true", "maybe"),
    "quoted line ends": make_csv('"a\n{},b,x\n"', '"say ""{}""\n"', SECOND_HALF),
    "inches": make_csv('"a\n{},b,x\n"', '5" nail', range(0, 300, 7)),
    "a value with no name": CLEAN_CSV.replace("\n", ",\n").replace("160,x,", "160,x,7"),
    "a measurement with no name": CLEAN_CSV.replace("id,", ",").replace("\n150,", "\n1.5,"),
    "comments and gaps": CLEAN_CSV.replace("9,x\n", "9,x\n\n# more\n"),
    "the header again": CLEAN_CSV + CLEAN_CSV,
    "a total": CLEAN_CSV + "Total,47850,\n\nSource: the yearly survey\n" + ",,\n" * 200,
    "a total with no label": CLEAN_CSV + ",47850,\n",
    "a total first": CLEAN_CSV.replace("kind\n", "kind\n,47850,everyone\n"),
    "no total": CLEAN_CSV + "Total,5,x\n",
}


@pytest.mark.parametrize("text", LATE_ANOMALIES.values(), ids=LATE_ANOMALIES)
def test_stream_matches_in_memory_with_late_anomaly(write_content, text):
    assert len(assert_stream_matches_in_memory(write_content(text), 1500).pieces) > 2


def test_options_apply_to_every_partition(write_content):
    path = write_content(make_csv("{}", "-99.0").replace("x", "é").encode("cp1252"))
    options = {"missing": [-99], "text": ["a"], "names": list("abc"), "encoding": "cp1252"}
    assert_stream_matches_in_memory(path, 1500, **options)


INVALID_FILES = {
    "a ragged row": (make_csv("{}", "1,2,3"), "Line 152 .* has 5 cells", None),
    "remarks midway": (CLEAN_CSV.replace("\n150,160,x", "\n\nNote: a b"), "Line 153", None),
    "a second table": (
        CLEAN_CSV + "\nc,d,e\n" + CLEAN_CSV[14:],
        "Line 303 .* second table",
        "header",
    ),
    "an old code page": (make_csv("a", "é").encode("cp1252"), "Line 152", "encoding"),
    "an open quote": (make_csv("a", '"b'), "Line 152 opens a quotation mark", None),
    "gzip": (gzip.compress(CLEAN_CSV.encode()), "cannot be read in pieces", None),
    "UTF-16": (CLEAN_CSV.encode("utf-16"), "cannot be read in pieces", None),
}


@pytest.mark.parametrize(
    ("content", "message", "option"), INVALID_FILES.values(), ids=INVALID_FILES
)
def test_invalid_file_raises_on_open(write_content, content, message, option):
    with pytest.raises(ReadError, match=f"^table.csv: .*{message}") as error_info:
        open_stream(write_content(content), piece_bytes=1500)
    assert error_info.value.option == option


def test_unclosed_quote_stops_at_record_size_limit(write_content, monkeypatch):
    monkeypatch.setattr(limits, "MAX_RECORD_BYTES", 200)
    with pytest.raises(ReadError, match=r"Line 252 .* longer than the limit"):
        open_stream(write_content(make_csv("a", '"b', [250])), piece_bytes=50)


def test_file_modified_after_open_raises(write_content):
    stream = open_stream(write_content(CLEAN_CSV), piece_bytes=1500)
    write_content(CLEAN_CSV + "1,2,x\n")
    with pytest.raises(ReadError, match="changed while"):
        stream.pieces[1]()


@settings(PROPERTY_SETTINGS, max_examples=300)
@given(st.lists(st.sampled_from(["a", ",", "\n", " ", '"', '"b\n,"', '""']), max_size=20))
def test_partition_boundary_matches_csv_module(tokens):
    text = "".join(tokens).encode()
    end = partitions._find_last_record_end(text, ",")
    try:
        starts = [record.line for record in parse_records(text + b"z", ",", 1)]
    except ReadError:
        return
    assert text[:end].count(b"\n") + 1 in starts
    assert (end > 0) == (len(starts) > 1)


def test_memory_estimate(write_content, tmp_path):
    table = pl.DataFrame({name: pl.int_range(20_000, eager=True) % 7 for name in "abc"})
    table.write_parquet(tmp_path / "table.parquet")
    for path in (write_content(table.write_csv()), tmp_path / "table.parquet"):
        assert estimate_memory_bytes(path) == pytest.approx(table.estimated_size(), rel=0.1)
    assert estimate_memory_bytes(write_content(gzip.compress(b"a\n1\n"))) is None
    assert estimate_memory_bytes("-") is None


def write_parquet_files(directory, files):
    for name, columns in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        pl.DataFrame(columns).write_parquet(directory / name, row_group_size=7)


@pytest.mark.parametrize("partition_bytes", [1, 300, 10**6])
def test_parquet_directory_is_read(tmp_path, partition_bytes):
    files = {
        "day=2024-01-31/land=NA/part.2.parquet": {"x": range(20), "^w$": ["a"] * 20},
        "day=2024-01-31/land=NA/part.10.parquet": {"^w$": [None], "x": [0.5]},
        "day=2024-02-01/land=A%2FB/0001": {"x": pl.Series([7], dtype=pl.Int8), "^w$": ["b"]},
        "day=2024-02-01/land=A%2FB/empty.parquet": {"x": pl.Series([], dtype=pl.String)},
        "day=__HIVE_DEFAULT_PARTITION__/land=DE/a[1].parquet": {"x": [8], "^w$": ["c"]},
        **{
            name: {"y": [1]}
            for name in ("_SUCCESS", "_temporary/a", ".a.crc", "covey-a/rows.parquet")
        },
    }
    write_parquet_files(tmp_path, files)
    (tmp_path / "covey-a/.covey-files.json").touch()
    (tmp_path / "README").write_text("Sales")
    assert read_table(tmp_path).rows()[19:] == [
        (19, "a", date(2024, 1, 31), "NA"),
        (0.5, None, date(2024, 1, 31), "NA"),
        (7, "b", date(2024, 2, 1), "A/B"),
        (8, "c", None, "DE"),
    ]
    stream = assert_stream_matches_in_memory(tmp_path, partition_bytes)
    assert stream.head.notes == ("Skipped what is not Parquet: 'README'.",)
    assert max(stream.sizes) <= max(partition_bytes / 16, 1)
    assert_stream_matches_in_memory(tmp_path / next(iter(files)), partition_bytes, text=["x"])


@pytest.mark.parametrize(
    ("name", "columns", "message"),
    [
        ("b.parquet", {"x": [1], "y": [1]}, "'b.parquet' has 'y', but 'a.parquet' has not"),
        ("b.parquet", {"y": [1]}, "'a.parquet' has 'x', but 'b.parquet' has not"),
        ("b.parquet", {"x": ["1"]}, "'x' is String in 'b.parquet', but Int64"),
        ("k=1/b.parquet", {"x": [1]}, "different keys"),
        ("_delta_log/0.parquet", {"x": [1]}, "Delta table"),
    ],
)
def test_incompatible_parquet_files_raise(tmp_path, name, columns, message):
    write_parquet_files(tmp_path, {"a.parquet": {"x": [1]}, name: columns})
    with pytest.raises(ReadError, match=message):
        open_stream(tmp_path)


def test_corrupt_file_in_directory_is_named(tmp_path):
    write_parquet_files(tmp_path, {"a.parquet": {"x": [1]}})
    (tmp_path / "b.parquet").touch()
    with pytest.raises(ReadError, match=r"'b\.parquet' is broken"):
        read_table(tmp_path)
