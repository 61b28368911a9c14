"""Workbook formulas, and the Parquet types that polars does not read by itself."""

import gzip
import io
import zipfile
from datetime import datetime
from decimal import Decimal

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xlsxwriter

import covey
from covey.table.reading import ReadError, open_stream


def make_workbook(formulas, sheet_replacements=()):
    """`formulas` maps an address to a formula and its saved value."""
    with xlsxwriter.Workbook(data := io.BytesIO()) as book:
        sheet = book.add_worksheet("sales")
        for row, cells in enumerate([("a", "b", "c"), (1, 5, 9), (2, 4, 9), (7, 3, 9)], 2):
            sheet.write_row(row, 0, cells)
        for address, (formula, value) in formulas.items():
            sheet.write_formula(address, formula, None, value)
    with zipfile.ZipFile(data) as source, zipfile.ZipFile(edited := io.BytesIO(), "w") as target:
        for name in source.namelist():
            member = source.read(name)
            for old, new in sheet_replacements if name.endswith("sheet1.xml") else ():
                assert old in member
                member = member.replace(old, new)
            target.writestr(name, member)
    return edited.getvalue()


@pytest.mark.parametrize("value_xml", [b"", b"<v/>", b"<v></v>", b"<v>0</v>"])
def test_formula_without_saved_value_raises(read_content, value_xml):
    formulas = {"C5": ("=A5*B5", 0), "C6": ("=A6*B6", 0)}
    with pytest.raises(ReadError, match="2 formulas with no saved value, first in cell C5"):
        read_content(make_workbook(formulas, [(b"<v>0</v>", value_xml)]))


def test_saved_zero_and_empty_formula_values_are_read(read_content):
    formulas = {"C4": ("=A4*B4", 5), "C5": ("=A5-2", 0), "C6": ('=""', "blank")}
    table = read_content(make_workbook(formulas, [(b"<v>blank</v>", b"<v></v>")])).table
    assert table["c"].to_list() == [5, 0, None]


def test_unsaved_formulas_in_title_and_totals_are_ignored(read_content):
    formulas = {"A1": ("=TODAY()", ""), "B7": ("=SUM(B4:B6)", "")}
    assert read_content(make_workbook(formulas)).table["b"].to_list() == [5, 4, 3]


@pytest.mark.parametrize("value", ["", 0])
@pytest.mark.parametrize("formula", ["=SUM(B4:B6)", "=SUBTOTAL(109,[b])"])
def test_row_of_unsaved_column_totals_is_skipped(read_content, formula, value):
    label = b'<c r="A7" t="inlineStr"><is><t>Total</t></is></c><c r="B7"'
    source = read_content(make_workbook({"B7": (formula, value)}, [(b'<c r="B7"', label)]))
    assert source.table.rows() == [(1, 5, 9), (2, 4, 9), (7, 3, 9)]
    assert source.as_typed().height == 3


def test_unsaved_running_total_in_a_data_row_is_refused(read_content):
    with pytest.raises(ReadError, match="1 formula with no saved value, first in cell C6"):
        read_content(make_workbook({"C6": ("=SUM(C4:C5)", "")}))


def read_direct_gzipped_and_streamed(path):
    stream = open_stream(path, piece_bytes=1)
    assert len(stream.pieces) > 1
    (archive := path.with_suffix(".gz")).write_bytes(gzip.compress(path.read_bytes()))
    streamed = pl.concat(partition().table for partition in stream.pieces)
    return covey.read_table(path), covey.read_table(archive), streamed


@pytest.mark.parametrize("store_schema", [True, False])
def test_decimal256_is_read(tmp_path, store_schema):
    amounts = [Decimal("1.5"), None, Decimal("-1e-30")]
    table = pa.table(
        {
            "amount": pa.array(amounts, pa.decimal256(76, 38)),
            "id": pa.array([1, 10**49 + 1, 10**49 + 2], pa.decimal256(50, 0)),
            "nested": pa.array([[1], None, [2]], pa.list_(pa.decimal256(50, 0))),
        }
    )
    pq.write_table(table, path := tmp_path / "a.parquet", 2, store_schema=store_schema)
    for result in read_direct_gzipped_and_streamed(path):
        assert result["amount"].to_list() == [1.5, None, -1e-30]
        assert result["id"].to_list() == ["1", str(10**49 + 1), str(10**49 + 2)]


def test_int96_preserves_extreme_dates_and_nanoseconds(tmp_path):
    extreme_dates = [datetime(2024, 1, 2, 3, 4, 5, 6), datetime(9999, 12, 31), datetime(1, 1, 2)]
    nanoseconds = pa.array([1, 2, 3], pa.timestamp("ns"))
    table = pa.table(
        {
            "far": extreme_dates,
            "near": nanoseconds,
            "nested": [[timestamp] for timestamp in extreme_dates],
        }
    )
    path = tmp_path / "spark.parquet"
    pq.write_table(table, path, use_deprecated_int96_timestamps=True, store_schema=False)
    for result in read_direct_gzipped_and_streamed(path):
        assert result["far"].to_list() == extreme_dates
        assert result["nested"].to_list() == [[timestamp] for timestamp in extreme_dates]
        assert result["near"].to_physical().to_list() == [1, 2, 3]


def test_decimal_dtype_is_resolved_over_all_partitions(tmp_path):
    ids = [1, 2, 10**17 + 1]
    table = pa.table({"id": pa.array(ids, pa.decimal128(38, 10))})
    pq.write_table(table, path := tmp_path / "a.parquet")
    for result in read_direct_gzipped_and_streamed(path):
        assert result["id"].to_list() == ids


def test_common_dtype_that_would_round_id_raises(tmp_path):
    pl.DataFrame({"id": [10**17 + 1]}).write_parquet(tmp_path / "a.parquet")
    pl.DataFrame({"id": [1.0]}).write_parquet(tmp_path / "b.parquet")
    with pytest.raises(ReadError, match="cannot hold the 100000000000000001"):
        covey.read_table(tmp_path)
