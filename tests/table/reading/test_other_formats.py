"""JSON, ARFF, Arrow, ordered Parquet columns, XLS and ODS."""

import gzip
import io
import json
from datetime import date

import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import xlwt
from pyarrow import feather

from covey.table.reading import (
    ReadError,
    check_unstreamable_size,
    estimate_memory_bytes,
    open_stream,
    read_table,
)
from tests.table.reading.test_files import make_zip

RECORDS = [
    {"id": "007", "n": 1, "price": "1.50", "day": "2024-01-31", "home": {"city": "Köln"}, "v": [1]},
    {"id": "008", "n": 2.5, "price": "NA", "day": "2024-02-01", "v": [2, 3], "late": True},
]
JSON_LINES = "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in RECORDS)
ARFF = """% A comment
@RELATION shop
@attribute 'net price' numeric
@attribute count integer
@attribute city {Köln,'R&D site'}
@attribute grade {1,2,3}
@attribute day date 'yyyy-MM-dd'
@data
1.5,2,Köln,1,2024-01-31
?,3,'R&D site',?,2024-02-01
"""
SIZES = pd.Categorical(["mid", "low", None, "top"] * 3, ["low", "mid", "high", "top"], ordered=True)
SIZE_DTYPE = pl.Enum(["low", "mid", "high", "top"])


@pytest.mark.parametrize(
    "content",
    [
        JSON_LINES,
        "\ufeff" + JSON_LINES.replace("\n", "\r\n"),
        JSON_LINES.encode("utf-16"),
        gzip.compress(JSON_LINES.encode()),
        json.dumps(RECORDS, indent=2),
    ],
    ids=["lines", "windows", "utf-16", "gzip", "array"],
)
def test_json_records(read_content, content):
    source = read_content(content)
    assert source.table.columns == ["id", "n", "price", "day", "home.city", "v", "late"]
    assert source.table.rows() == [
        ("007", 1, 1.5, date(2024, 1, 31), "Köln", [1], None),
        ("008", 2.5, None, date(2024, 2, 1), None, [2, 3], True),
    ]
    assert source.as_typed()["price"].to_list() == ["1.50", "NA"]


@pytest.mark.parametrize(
    "text",
    [
        '{"x": {"0": 1, "1": 2}, "y": {"0": 3, "1": 4}}',
        '{"count": 1, "data": [{"x": 1}]}',
        '{\n"x": [1, 2]\n}',
        "[[1, 2], [3, 4]]",
        "// Exported today\n" + JSON_LINES,
        f"```json\n{JSON_LINES}```\n",
        '{"x": 1}\n{"x": ',
    ],
)
def test_json_without_records_raises(read_content, text):
    with pytest.raises(ReadError, match="one object per line"):
        read_content(text)


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([float("nan"), 1.5], [None, 1.5]),
        ([float("nan"), "a"], [None, "a"]),
        ([2**53 + 1, 1.5], ["9007199254740993", "1.5"]),
        ([True, 2], ["true", "2"]),
        ([[1], "é"], ["[1]", "é"]),
        ([[0, 1], [0.5, 1]], [[0, 1], [0.5, 1]]),
        ([[1], ["é"]], ["[1]", '["é"]']),
        ([{}, None], ["{}", None]),
    ],
)
def test_json_values_of_mixed_types_are_preserved(read_content, values, expected):
    source = read_content("\n".join(json.dumps({"n": 1, "value": value}) for value in values))
    assert source.as_typed()["value"].to_list() == expected


@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_arff(read_content, line_end):
    source = read_content(ARFF.replace("\n", line_end))
    assert source.table.columns == ["net price", "count", "city", "grade", "day"]
    assert source.table.rows() == [
        (1.5, 2, "Köln", "1", date(2024, 1, 31)),
        (None, 3, "R&D site", None, date(2024, 2, 1)),
    ]
    assert source.declarations["grade"].is_nominal


@pytest.mark.parametrize(
    "text",
    [
        "@relation r\n@attribute a string\n@data\nx\n",
        "@relation r\n@attribute a real\n@attribute b real\n@data\n{0 1}\n",
        "@relation r\n@attribute a real\n",
    ],
)
def test_unsupported_arff_raises(read_content, text):
    with pytest.raises(ReadError, match="ARFF file cannot be read"):
        read_content(text)


@pytest.mark.parametrize("variant", ["file", "zstd", "stream"])
def test_arrow(read_content, variant):
    table = pa.Table.from_pandas(pd.DataFrame({"size": SIZES, "x": 1.5}))
    if variant == "stream":
        with pa.ipc.new_stream(data := io.BytesIO(), table.schema) as writer:
            writer.write_table(table)
    else:
        compression = "zstd" if variant == "zstd" else "uncompressed"
        feather.write_feather(table, data := io.BytesIO(), compression)
    result = read_content(data.getvalue()).table
    assert result.schema == {"size": SIZE_DTYPE, "x": pl.Float64}
    assert result["size"].to_list() == ["mid", "low", None, "top"] * 3
    with pytest.raises(ReadError, match="Arrow file is broken"):
        read_content(data.getvalue()[:-50])


def test_compressed_arrow_file_is_measured_by_its_cells(tmp_path):
    feather.write_feather(pa.table({"x": [0.0] * 10_000}), path := tmp_path / "zeros", "zstd")
    assert path.stat().st_size < 10_000
    check_unstreamable_size(path, 80_000)
    with pytest.raises(ReadError, match="cannot be read in pieces"):
        check_unstreamable_size(path, 79_999)


def test_parquet_keeps_an_ordered_categorical(tmp_path):
    frame = pd.DataFrame({"size": SIZES, "unordered": SIZES.as_unordered()})
    frame.to_parquet(path := tmp_path / "table.parquet", row_group_size=2)
    table = read_table(path)
    assert table.dtypes == [SIZE_DTYPE, pl.Categorical]
    assert table["size"].to_list() == ["mid", "low", None, "top"] * 3
    partitions = [read().table for read in open_stream(path, piece_bytes=20).pieces]
    assert len(partitions) > 1
    assert pl.concat(partitions).equals(table)


@pytest.mark.parametrize("text", [JSON_LINES, "% comment\n" * 500 + ARFF], ids=["json", "arff"])
def test_text_that_is_not_delimited_is_not_streamed(tmp_path, text):
    (path := tmp_path / "table").write_text(text)
    assert estimate_memory_bytes(path) is None
    with pytest.raises(ReadError, match="cannot be read in pieces"):
        open_stream(path)


def make_ods(rows):
    def format_cell(value):
        if isinstance(value, str):
            attributes = 'office:value-type="string"'
        elif isinstance(value, date):
            attributes = f'office:value-type="date" office:date-value="{value}"'
        else:
            attributes = f'office:value-type="float" office:value="{value}"'
        return f"<table:table-cell {attributes}><text:p>{value}</text:p></table:table-cell>"

    body = "".join(
        f"<table:table-row>{''.join(map(format_cell, row))}</table:table-row>" for row in rows
    )
    namespaces = " ".join(
        f'xmlns:{name}="urn:oasis:names:tc:opendocument:xmlns:{name}:1.0"'
        for name in ("office", "table", "text")
    )
    content = (
        f"<office:document-content {namespaces}><office:body><office:spreadsheet>"
        f'<table:table table:name="data">{body}</table:table>'
        "</office:spreadsheet></office:body></office:document-content>"
    )
    return make_zip(
        {
            "mimetype": "application/vnd.oasis.opendocument.spreadsheet",
            "META-INF/manifest.xml": "<manifest/>",
            "content.xml": content,
        }
    )


@pytest.mark.parametrize("suffix", ["xls", "ods"])
def test_xls_and_ods(tmp_path, suffix):
    rows = [("007", "Zoë", 0.1 + 0.2, date(2024, 1, 31)), ("008", "Ann", 2, date(2024, 2, 1))]
    names, path = ["id", "name", "x", "day"], tmp_path / f"table.{suffix}"
    if suffix == "ods":
        path.write_bytes(make_ods([[], names, *rows]))
    else:
        book = xlwt.Workbook()
        sheet = book.add_sheet("data")
        for row, cells in enumerate([names, *rows], 2):
            for column, cell in enumerate(cells):
                number_format = "YYYY-MM-DD" if isinstance(cell, date) else "General"
                sheet.write(row, column, cell, xlwt.easyxf(num_format_str=number_format))
        book.save(str(path))
    table = read_table(path)
    assert (table.columns, table.rows()) == (names, rows)
