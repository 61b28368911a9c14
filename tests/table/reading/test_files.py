"""Paths, encodings, archives, workbooks, Parquet and NPY."""

import gzip
import io
import subprocess
import sys
import tracemalloc
import zipfile
from datetime import date, datetime
from decimal import Decimal
from types import SimpleNamespace

import numpy as np
import pandas as pd
import polars as pl
import psutil
import pytest
import xlsxwriter

from covey.runtime import memory
from covey.table.reading import (
    ReadError,
    check_unstreamable_size,
    files,
    limits,
    read_source,
    read_table,
)

TEXT = "name,city,price\nZoë,Köln,1.5\nFrançois,Besançon,2\nJosé,A Coruña,3\n"
ROWS = [("Zoë", "Köln", 1.5), ("François", "Besançon", 2), ("José", "A Coruña", 3)]
SHEET = [("name", "city", "price"), *ROWS]


def make_zip(members):
    with zipfile.ZipFile(data := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return data.getvalue()


def make_workbook(corner=(0, 0), customize=lambda book: None, **sheets):
    with xlsxwriter.Workbook(data := io.BytesIO(), {"default_date_format": "d/m/yy"}) as book:
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name)
            for offset, row in enumerate(rows):
                sheet.write_row(corner[0] + offset, corner[1], row)
        customize(book)
    return data.getvalue()


def edit_sheet_xml(book, edit):
    """Return the workbook `book` with `edit` applied to the XML of its first sheet."""
    archive, sheet = zipfile.ZipFile(io.BytesIO(book)), "xl/worksheets/sheet1.xml"
    members = {name: archive.read(name) for name in archive.namelist()}
    return make_zip(members | {sheet: edit(members[sheet])})


def add_chart_sheet(book):
    chart = book.add_chart({"type": "bar"})
    chart.add_series({"values": "=data!$C$2:$C$4"})
    book.add_chartsheet().set_chart(chart)


def capture_bytes(write):
    """Return the bytes that `write` writes to a file object."""
    write(data := io.BytesIO())
    return data.getvalue()


def make_npy(array):
    return capture_bytes(lambda file: np.save(file, array))


PARQUET = capture_bytes(pl.DataFrame(ROWS, SHEET[0], orient="row").write_parquet)
ENCODED_FILES = {
    **{name: TEXT.encode(name) for name in ("utf-8-sig", "utf-16", "utf-16-be", "cp1252")},
    "gzip": gzip.compress(TEXT.encode()),
    "zip": make_zip({"a/table.csv": TEXT, "__MACOSX/a/._table.csv": "x"}),
    "workbook": make_workbook(data=SHEET),
    "workbook with a title and margins": make_workbook((2, 1), data=[("Prices",), (), *SHEET]),
    "workbook with a cover": make_workbook(cover=[("Prices",), ("2024",)], empty=[], data=SHEET),
    "workbook with a chart": make_workbook(customize=add_chart_sheet, data=SHEET),
    "workbook with a total": make_workbook(data=[*SHEET, ("Total", None, 6.5)]),
    "parquet": PARQUET,
}


@pytest.mark.parametrize("data", ENCODED_FILES.values(), ids=ENCODED_FILES)
def test_format_is_detected_from_content(read_content, data):
    table = read_content(data).table
    assert (tuple(table.columns), table.rows()) == (SHEET[0], ROWS)


def test_cp1252_is_detected_from_one_byte_at_end_of_long_file(read_content):
    result = read_content(("a,b\n" + "the cat,1\n" * 50_000 + "the café,2\n").encode("cp1252"))
    assert result.table[-1, "a"] == "the café"
    assert "`encoding`" in result.notes[0]


@pytest.mark.parametrize(
    "cell", ["20 °C", "Søren", "µg/m³", "São Paulo", "Größe", "âge", "Ærø", "£"]
)
def test_cp1252_is_detected_from_few_non_ascii_characters(read_content, cell):
    text = f"word,x\n{cell},1\n" + "".join(f"a,{n / 2}\n" for n in range(200))
    assert read_content(text.encode("cp1252")).table[0, "word"] == cell


def test_concatenated_files_with_bom_and_eof_marker(read_content):
    assert read_content(TEXT.encode("utf-8-sig") * 2 + b"\x1a").table.rows() == ROWS * 2


def test_encoding_option(read_content):
    assert read_content(TEXT.encode("mac-roman"), encoding="mac-roman").table.rows() == ROWS
    with pytest.raises(ReadError, match="Line 2 is not valid utf-8"):
        read_content(TEXT.encode("cp1252"), encoding="utf-8")


def test_standard_input(monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(ENCODED_FILES["gzip"])))
    result = read_source("-")
    assert (result.name, result.as_typed()[1, "price"]) == ("standard input", "2")


def test_path_is_literal_and_local(tmp_path):
    (tmp_path / "a1.csv").write_text("n\n1\n")
    (tmp_path / "a[1].csv").write_text("n\n2\n")
    assert read_table(tmp_path / "a[1].csv").item() == 2
    with pytest.raises(FileNotFoundError, match=r"^Cannot read .*\*\.csv"):
        read_table(tmp_path / "*.csv")
    with pytest.raises(FileNotFoundError, match="Only local files"):
        read_table((tmp_path / "a1.csv").as_uri())
    with pytest.raises(FileNotFoundError):
        read_table("~$book.xlsx")
    with pytest.raises(ReadError, match="The directory contains only"):
        read_table(tmp_path)


def test_reader_imports_neither_numba_nor_scikit_learn():
    code = "import sys, covey; covey.read_table; print({'numba', 'sklearn'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


INVALID_FILES = {
    "cut gzip": (ENCODED_FILES["gzip"][:-9], "archive is broken"),
    "cut letter": (f"{TEXT}Zoë".encode()[:-1], "ends inside a character, on line 5"),
    "cut letter in a long file": (f"{TEXT * 999}a,b,€".encode()[:-1], "on line 3,997"),
    "cut workbook": (ENCODED_FILES["workbook"][:-99], "archive is broken"),
    "hollow workbook": (make_zip({"xl/workbook.xml": "<"}), "workbook is broken"),
    "empty workbook": (make_workbook(data=[]), "empty"),
    "two files": (make_zip({"a.csv": TEXT, "b.csv": TEXT}), "'a.csv' and 'b.csv'"),
    "picture": (b"\x89PNG\r\n\x1a\n" + bytes(99), "binary .image/png"),
    "noise": (np.random.default_rng(0).bytes(999), "binary"),
    "cut parquet": (PARQUET[:-20], "Parquet file is broken"),
    "cut npy": (make_npy(np.eye(9))[:-8], "NPY file is broken"),
    "pickle": (make_npy(np.array([{}, {}])), "objects"),
    "cube": (make_npy(np.zeros((2, 2, 2))), r"shape \(2, 2, 2\)"),
    "complex": (make_npy(np.zeros((2, 2), complex)), "complex128"),
    "no rows": (make_npy(np.zeros((0, 2))), "no rows"),
    "understated extent": (
        edit_sheet_xml(
            ENCODED_FILES["workbook"], lambda xml: xml.replace(b'C4"><', b'XFD999999"><')
        ),
        "999,999 rows by 16,384 columns",
    ),
    "nested archive": (gzip.compress(ENCODED_FILES["gzip"]), "another archive"),
    "far-off cell": (
        make_workbook(
            customize=lambda book: book.worksheets()[0].write("XFD999999", 1), data=SHEET
        ),
        "999,999 rows by 16,384 columns",
    ),
}


@pytest.mark.parametrize(("data", "message"), INVALID_FILES.values(), ids=INVALID_FILES)
def test_invalid_file_error_states_cause(read_content, data, message):
    with pytest.raises(ReadError, match=message):
        read_content(data)


@pytest.mark.parametrize("file_format", ["gzip", "zip", "workbook"])
def test_archive_above_size_limit_raises(read_content, monkeypatch, file_format):
    monkeypatch.setattr(limits, "MAX_DECOMPRESSED_BYTES", 50)
    with pytest.raises(ReadError, match="unpacks to more than"):
        read_content(ENCODED_FILES[file_format])


def make_unevenly_compressed_gzip(n_members):
    """Return a CSV and its gzip. Its prefix compresses hundreds of times better than the rest."""
    digits = np.random.default_rng(0).bytes(400_000).hex().encode()
    random_rows = b"".join(
        b"1,x%s\n" % digits[offset : offset + 100] for offset in range(0, len(digits), 100)
    )
    text = b"a,b\n" + (b"0," + b"y" * 997 + b"\n") * 3000 + random_rows
    step = -(-len(text) // n_members)
    return text, b"".join(
        gzip.compress(text[offset : offset + step]) for offset in range(0, len(text), step)
    )


@pytest.mark.parametrize("n_members", [1, 7])
def test_gzip_size_limit_is_exact(read_content, monkeypatch, n_members):
    text, compressed = make_unevenly_compressed_gzip(n_members)
    monkeypatch.setattr(limits, "MAX_DECOMPRESSED_BYTES", len(text))
    assert read_content(compressed).table.equals(read_content(text).table)
    monkeypatch.setattr(limits, "MAX_DECOMPRESSED_BYTES", len(text) - 1)
    with pytest.raises(ReadError, match="unpacks to more than"):
        read_content(compressed)


def test_gzip_memory_check_uses_actual_size(monkeypatch):
    text, compressed = make_unevenly_compressed_gzip(1)
    monkeypatch.setattr(limits, "MEMORY_CHECK_THRESHOLD_BYTES", 0)
    monkeypatch.setattr(memory, "_MIN_CHECKED_BYTES", 0)
    monkeypatch.setattr(memory, "get_available_bytes", lambda: 2 * len(text))
    assert files.decompress(compressed) == ("text", text)


def test_gzip_memory_budget_is_exact(tmp_path):
    text, compressed = make_unevenly_compressed_gzip(7)
    (path := tmp_path / "a.gz").write_bytes(compressed)
    check_unstreamable_size(path, len(text))
    with pytest.raises(ReadError, match="more than `memory` allows"):
        check_unstreamable_size(path, len(text) - 1)


def test_gzip_just_above_default_limit_raises(read_content):
    with pytest.raises(ReadError, match="more than the limit of 4 GB"):
        read_content(gzip.compress(b"0,0\n" * 250_000) * 4001)


def test_oversized_gzip_raises_with_bounded_memory(monkeypatch):
    monkeypatch.setattr(limits, "MAX_DECOMPRESSED_BYTES", 50_000_000)
    compressed = gzip.compress(b"0,0\n" * 250_000) * 53 + b"damage, which gives another error"
    tracemalloc.start()
    with pytest.raises(ReadError, match="unpacks to more than"):
        files.decompress(compressed)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 10_000_000


@pytest.mark.parametrize(
    "file_format", ["utf-8-sig", "gzip", "zip", "workbook", "parquet", "stdin"]
)
def test_table_above_available_memory_raises(read_content, monkeypatch, file_format):
    monkeypatch.setattr(memory, "_MIN_CHECKED_BYTES", 0)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=50))
    monkeypatch.setattr(limits, "MEMORY_CHECK_THRESHOLD_BYTES", 0)
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(TEXT.encode())))
    with pytest.raises(MemoryError, match=r"whole needs .* read in pieces"):
        read_source("-") if file_format == "stdin" else read_content(ENCODED_FILES[file_format])


def test_distant_formatted_blank_cell_is_ignored(read_content):
    def format_distant_cell(book):
        book.worksheets()[0].write_blank("XFD999999", None, book.add_format({"bold": True}))

    assert (
        read_content(make_workbook(customize=format_distant_cell, data=SHEET)).table.rows() == ROWS
    )


def test_sheet_preserves_types_and_precision(read_content):
    rows = [
        ("007", 1 / 3, 1e-12, 5, True, date(2024, 2, 1), datetime(2024, 2, 1, 13, 5), "9" * 20),
        ("008", 2.0, 6e23, 6, False, date(2024, 4, 3), datetime(2024, 2, 2), "8" * 20),
    ]
    result = read_content(make_workbook(data=[list("abcdefgh"), *rows]))
    assert result.table.rows() == rows
    assert result.as_typed().row(0)[:6:5] == ("007", "2024-02-01")


def test_decimal_comma_in_text_cells_does_not_affect_numeric_cells(read_content):
    data = make_workbook(data=[("a", "b"), (1.234, "1.234"), (2.345, "2,5"), (3.456, 3.456)])
    assert read_content(data).table.rows() == [(1.234, 1234), (2.345, 2.5), (3.456, 3.456)]


def test_default_decimal_does_not_affect_numeric_cells(read_content):
    data = make_workbook(data=[("a", "b"), (1.234, "1.234")])
    assert read_content(data, usual_decimal=",").table.rows() == [(1.234, 1234)]


@pytest.mark.parametrize(("top", "left"), [(0, 0), (3, 2)])
def test_merged_cells(read_content, top, left):
    def merge_cells(book):
        sheet = book.get_worksheet_by_name("data")
        sheet.merge_range(top, left, top + 1, left, "land")
        sheet.merge_range(top, left + 1, top, left + 2, "Sales")
        sheet.merge_range(top + 2, left, top + 4, left, "Peru")

    rows = [(), ("May", "June"), (1, 9), (2, None), (5, 3), (4, 4)]
    table = read_content(
        make_workbook((top, left + 1), merge_cells, cover=[("Shops",)], data=rows)
    ).table
    assert table.columns == ["land", "May", "June"]
    assert table.rows() == [("Peru", 1, 9), ("Peru", 2, None), ("Peru", 5, 3), (None, 4, 4)]


def test_multiple_tables_require_sheet_option(read_content):
    data = make_workbook(May=SHEET, June=SHEET[:3])
    with pytest.raises(ReadError, match="'May' and 'June'") as error_info:
        read_content(data)
    assert error_info.value.option == "sheet"
    assert [read_content(data, sheet=sheet).table.height for sheet in ("june", 2, "1")] == [2, 2, 3]
    with pytest.raises(ReadError, match="no sheet 'July'"):
        read_content(data, sheet="July")
    hidden = make_workbook(
        customize=lambda book: book.worksheets()[1].hide(), May=SHEET, June=SHEET
    )
    assert read_content(hidden).table.rows() == ROWS


def test_header_option_uses_sheet_row_numbers(read_content):
    assert (
        read_content(make_workbook((3, 0), data=[(1, 2, 3), *SHEET]), header=5).table.rows() == ROWS
    )


def test_parquet(read_content):
    frame = pd.DataFrame({"x": [1.5, -9], "code": ["NA", "1"], "n": [1, 2]}, index=[7, 3])
    frame["money"] = [Decimal("1.25"), Decimal("2.50")]
    result = read_content(capture_bytes(frame.to_parquet), missing=[-9], text=["n"])
    assert result.table.rows() == [(1.5, "NA", "1", 1.25, "7"), (None, "1", "2", 2.5, "3")]
    assert result.row_names == result.table.columns[-1]
    assert result.as_typed()[1, "x"] == -9


def test_infinite_date_is_missing(read_content):
    days = pl.Series("end", [0, 2**31 - 1], pl.Int32).cast(pl.Date)
    result = read_content(capture_bytes(days.to_frame().write_parquet))
    assert result.table.rows() == [(date(1970, 1, 1),), (None,)]
    assert result.as_typed()["end"].equals(days)


@pytest.mark.parametrize("dtype", ["M8[Y]", "M8[W]", ">M8[s]", "M8[10ms]"])
def test_out_of_range_datetime_is_missing(read_content, dtype):
    times = np.array([0, 10**17, -(10**17)]).astype(dtype)
    assert read_content(make_npy(times)).table.rows() == [(datetime(1970, 1, 1),), (None,), (None,)]


def test_npy(read_content):
    matrix = np.array([[1, np.nan], [3, 4]])
    for array in (matrix, np.asfortranarray(matrix), matrix.astype(">f4"), matrix.astype("f2")):
        assert read_content(make_npy(array), names=["a", "b"]).table.rows() == [(1, None), (3, 4)]
    tall = np.arange(120_003).reshape(-1, 3)  # Several blocks of rows.
    assert np.array_equal(read_content(make_npy(tall)).table.to_numpy(), tall)
    assert read_content(make_npy(np.arange(2))).table.to_dict(as_series=False) == {
        "column_1": [0, 1]
    }
    records = np.array([(1, "a", b"b")], [("n", "i4"), ("u", "U1"), ("s", "S1")])
    assert read_content(make_npy(records)).table.to_dicts() == [{"n": 1, "u": "a", "s": "b"}]
