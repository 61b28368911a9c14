"""A row whose label is a level of its column, such as Average, is data."""

import numpy as np
import pytest

from covey.table.reading import ReadError, read_source, read_table
from tests.table.reading.test_streaming import assert_stream_matches_in_memory


def write_csv(directory, rows):
    path = directory / "table.csv"
    lines = (",".join(map(str, row)) + "\n" for row in [("rating", "age", "score"), *rows])
    path.write_text("".join(lines))
    return path


def test_random_tables_keep_every_row(tmp_path):
    row_counts = []
    for seed in range(60):
        rng = np.random.default_rng(seed)
        ratings = ["Average", *rng.choice(["Poor", "Average", "Good"], 38), "Average"]
        rows = zip(ratings, rng.integers(30, 50, 40), rng.normal(70, 5, 40).round(1), strict=True)
        row_counts.append(read_table(write_csv(tmp_path, rows)).height)
    assert row_counts == [40] * 60


@pytest.mark.parametrize("row_index", [0, 300])
@pytest.mark.parametrize(
    ("label", "other_label"), [("Average", " average"), ("Overall", "Overall"), ("Total", "Total")]
)
def test_level_that_recurs_in_another_partition_is_kept(tmp_path, row_index, label, other_label):
    rows = [("Good", 39 + index % 3, 69.5 + index % 2) for index in range(300)]
    rows[150] = (other_label, *rows[150][1:])
    rows.insert(row_index, (label, 40, 70.0))
    stream = assert_stream_matches_in_memory(write_csv(tmp_path, rows), 1500)
    assert len(stream.pieces) > 2
    assert stream.n_rows == 301


@pytest.mark.parametrize(
    "summary_row", [("Total", 120, 210), ("Mean", 30, 52.5)], ids=lambda row: row[0]
)
def test_summary_below_recurring_level_is_skipped(tmp_path, summary_row):
    rows = [("Average", 20, 42.5), ("Total", 30, 52.5), ("Good", 40, 62.5), ("Average", 30, 52.5)]
    assert read_table(write_csv(tmp_path, [*rows, summary_row])).rows() == rows


def test_subtotals_with_same_label_raise(tmp_path):
    rows = [("a", 1, 2), ("b", 2, 4), ("Total", 3, 6), ("c", 9, 1), ("Total", 9, 1)]
    with pytest.raises(ReadError, match="subtotals"):
        read_table(write_csv(tmp_path, [*rows, ("Total", 12, 7)]))


@pytest.mark.parametrize("label", ["Average", "Mean"])
def test_note_on_kept_row_quotes_only_its_label(tmp_path, label):
    rows = [("Average", 20, 42.5), ("Good", 40, 62.5), ("Poor", 30, 52.5), (label, 987, 654.5)]
    (note,) = read_source(write_csv(tmp_path, rows)).notes
    assert f"'{label}'" in note
    assert "987" not in note
