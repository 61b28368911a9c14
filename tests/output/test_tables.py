import csv
import zipfile
from datetime import date, datetime

import polars as pl
import pytest

from covey.output.tables import create_table_writer
from covey.table.reading import ReadResult

FORMULAS = ["=1+1", "+SUM(A1)", "-2+3", "@x", " =1", "\tx"]
SAFE_CELLS = [
    "-5",
    "+3.5e-2",
    "-1,5 €",
    "-",
    "a=1",
    "{=1+1}",
    "<r><t>x</t></r>",
    "http://a.example",
]


def round_trip_csv(path, table, source=None):
    create_table_writer(table, "csv", source)(path)
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.reader(file))


@pytest.mark.parametrize("dtype", [pl.String, pl.Categorical])
def test_only_formulas_are_escaped(tmp_path, dtype):
    table = pl.Series("=name", FORMULAS + SAFE_CELLS, dtype).to_frame()
    cells = [cell for (cell,) in round_trip_csv(tmp_path / "t.csv", table)]
    assert cells == [f"'{cell}" for cell in ["=name", *FORMULAS]] + SAFE_CELLS


def test_csv_preserves_raw_text(tmp_path):
    table = pl.DataFrame({"x": [-1.5, None, None], "added": [1, 2, 3]})
    raw_table = pl.DataFrame({"x": ["-1.50", "NA", "=A1"]})
    rows = round_trip_csv(
        tmp_path / "t.csv", table, ReadResult(table[:, :1], "t", (), raw_table.clone)
    )
    assert rows == [["x", "added"], ["-1.50", "1"], ["NA", "2"], ["'=A1", "3"]]


def test_any_dtype_can_be_written(tmp_path):
    table = pl.DataFrame({"when": [datetime(2020, 1, 2, 3, 4)], "list": [[1, 2]]})
    assert round_trip_csv(tmp_path / "t.csv", table)[1] == ["2020-01-02 03:04:00", "[1, 2]"]


def test_workbook_contains_no_formulas_or_links(tmp_path):
    path = tmp_path / "rows.xlsx"
    texts = [cell.strip() for cell in FORMULAS + SAFE_CELLS]
    table = pl.DataFrame({"=name": texts, "n": 1.5, "day": date(2020, 1, 2), "id": 10**17 + 1})
    create_table_writer(table, "xlsx")(path)
    assert pl.read_excel(path).rows() == table.cast({"id": pl.String}).rows()
    sheet = zipfile.ZipFile(path).read("xl/worksheets/sheet1.xml")
    assert b"<f>" not in sheet
    assert b"<f " not in sheet
    assert b"hyperlink" not in sheet


def test_too_many_rows_for_worksheet_raises():
    with pytest.raises(ValueError, match="csv or parquet"):
        create_table_writer(pl.select(x=pl.int_range(2**20)), "xlsx")
