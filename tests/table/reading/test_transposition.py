"""The `transpose` option, and the hint that suggests it."""

import numpy as np
import pandas as pd
import polars as pl
import pytest

import covey
from covey.analysis.inputs import read_input
from covey.table.reading import ReadError, open_stream
from covey.table.reading.carried_columns import carry_columns
from covey.table.reading.orientation import format_orientation_hint

TRANSPOSED = {"transpose": True}
SAMPLE_NAMES = ["wt_a", "wt_b", "ko_a", "ko_b"]


def make_counts(heading="gene", names=SAMPLE_NAMES, row_count=60):
    rng = np.random.default_rng(0)
    counts = rng.poisson(rng.lognormal(4, 1.5, (row_count, 1)), (row_count, len(names)))
    row_names = [f"g{row}" for row in range(row_count)]
    return pl.DataFrame({heading: row_names} | dict(zip(names, counts.T, strict=True)))


@pytest.mark.parametrize("seed", range(5))
def test_transposed_file_equals_the_file_saved_by_rows(read_content, seed):
    rng = np.random.default_rng(seed)
    cells_by_kind = [["1", "20", "NA"], ["0.5", "2.25", "", "7"], ["1e-3", "-4.5"]]
    rows = [["row_name", *(f"s{index}" for index in range(6))]]
    for index in range(12):
        rows.append([f"x{index}", "3", *rng.choice(cells_by_kind[rng.integers(3)], 5)])
    rows.insert(rng.integers(1, 13), ["group", *"ababab"])
    transposed = read_content("".join(",".join(row) + "\n" for row in rows), **TRANSPOSED)
    expected = read_content("".join(",".join(row) + "\n" for row in zip(*rows, strict=True)))
    assert transposed.table.to_dicts() == expected.table.to_dicts()
    assert transposed.as_typed().equals(expected.as_typed())


def test_annotations_are_left_out_and_repeated_names_numbered(read_content):
    text = "Geneid,Strand,Length,a,b\nX,+,900,1,2\nX,-,700,3,4\nY,+,800,5,6\n"
    source = read_content(text, **TRANSPOSED)
    assert source.table.columns == ["row_name", "X", "X_2", "Y"]
    assert source.table.rows() == [("a", 1, 3, 5), ("b", 2, 4, 6)]
    assert any("'Strand' and 'Length'" in note for note in source.notes)


def test_length_is_a_sample_unless_rows_are_features(read_content):
    text = "fish,length,width\npike,9.5,1\ncod,7.5,2\n"
    assert read_content(text, **TRANSPOSED).table["row_name"].to_list() == ["length", "width"]


def test_row_of_distinct_groups_becomes_a_column(read_content):
    text = "sample,a,b,c\ngroup,x,y,z\ng1,1,2,3\ng2,4,5,6\ng3,1,1,2\n"
    assert read_content(text, **TRANSPOSED).table.row(0, named=True) == {
        "row_name": "a", "group": "x", "g1": 1, "g2": 4, "g3": 1
    }  # fmt: skip


def test_sorted_first_column_names_the_columns(read_content):
    text = "nm,a,b\n" + "".join(f"{400 + 5 * row},{row % 3}.5,{row % 4}.5\n" for row in range(12))
    table = read_content(text, **TRANSPOSED).table
    assert (table.columns[:3], table.height) == (["row_name", "400", "405"], 2)


def test_tables_in_memory_are_transposed():
    counts = make_counts()
    matrix = counts.drop("gene").to_numpy()
    for table in (counts, pd.DataFrame(matrix, counts["gene"].to_list(), SAMPLE_NAMES)):
        source = read_input(table, TRANSPOSED)
        assert source.table.columns == ["row_name", *counts["gene"]]
        assert np.array_equal(source.table.drop("row_name").to_numpy(), matrix.T)
        assert read_input(source, TRANSPOSED) is source
    source = read_input(matrix, TRANSPOSED)
    assert np.array_equal(carry_columns(source.table, source).to_numpy(), matrix.T)


def test_transposed_file_is_not_streamed(tmp_path):
    make_counts().write_csv(path := tmp_path / "counts.csv")
    with pytest.raises(ReadError, match="cannot be read in pieces"):
        open_stream(path, transpose=True)
    with pytest.raises(ValueError, match="more than `memory` allows"):
        covey.explore(path, transpose=True, memory="1kB")


@pytest.mark.parametrize("heading", ["gene", "Probe ID", "food", "row_name"])
def test_samples_in_columns_get_a_hint(heading):
    source = read_input(make_counts(heading), {})
    assert "`transpose`" in format_orientation_hint(source)
    assert format_orientation_hint(read_input(source, TRANSPOSED)) is None


@pytest.mark.parametrize(
    "table",
    [
        make_counts("customer"),
        make_counts("item", ["2021", "2022", "2023"]),
        make_counts("item", ["jan", "feb", "mar"]),
        make_counts("item").with_columns(pl.col("wt_a") * 50),
        make_counts("gene").with_columns(
            pl.col(SAMPLE_NAMES[1:3]).shuffle(1), pl.col("ko_b").reverse()
        ),
        make_counts().drop("gene"),
    ],
    ids=["entities", "years", "months", "other units", "unrelated", "no names"],
)
def test_ordinary_tables_get_no_hint(table):
    assert format_orientation_hint(read_input(table, {})) is None
