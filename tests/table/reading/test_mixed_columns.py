"""A column whose type changes within a file has the same dtype streamed and in memory."""

import polars as pl
import pytest

import covey
from covey.analysis import streaming_inputs
from tests.customers import make_customers
from tests.table.reading.test_streaming import assert_stream_matches_in_memory

CELL_FORMATS = {
    "integers": "{index}",
    "floats": "{index}.25",
    "dates": "2024-01-{day}",
    "booleans": "true",
    "one word": "late",
    "codes": "C{index}",
    "padded": "00{index}",
}


def write_runs(path, runs):
    """Write a table whose `value` column has a run for each pair of a kind and a row count."""
    kinds = [kind for kind, row_count in runs for _ in range(row_count)]
    lines = (
        f"{index % 7},{CELL_FORMATS[kind].format(index=index + 10, day=13 + index % 15)},x\n"
        for index, kind in enumerate(kinds)
    )
    path.write_text("count,value,group\n" + "".join(lines))
    return path


@pytest.mark.parametrize(
    ("runs", "expected_dtype"),
    [
        ([("integers", 1100), ("one word", 400)], pl.Int64),
        ([("integers", 400), ("one word", 1100)], pl.String),
        ([("integers", 750), ("one word", 750)], pl.String),
        ([("integers", 751), ("one word", 749)], pl.Int64),
        ([("integers", 1100), ("codes", 400)], pl.String),
        ([("one word", 400), ("dates", 1100)], pl.Date),
        ([("dates", 1100), ("codes", 400)], pl.String),
        ([("dates", 1100), ("integers", 400)], pl.String),
        ([("dates", 400), ("padded", 1100), ("floats", 1)], pl.String),
        ([("booleans", 400), ("floats", 1100)], pl.Float64),
        ([("integers", 1100), ("one word", 200), ("floats", 1), ("one word", 200)], pl.Float64),
    ],
    ids=str,
)
def test_streamed_dtype_of_mixed_column_matches_in_memory(tmp_path, runs, expected_dtype):
    stream = assert_stream_matches_in_memory(write_runs(tmp_path / "table.csv", runs), 8000)
    assert len(stream.pieces) > 3
    assert stream.head.table.schema["value"] == expected_dtype


def test_ignored_column_that_changes_to_text_can_be_streamed(tmp_path, monkeypatch):
    monkeypatch.setattr(streaming_inputs, "_PARTITION_BYTES", 2000)
    references = [str(index) if index < 100 else f"ref {index}" for index in range(240)]
    path = tmp_path / "customers.csv"
    make_customers()["spend", "visits"].with_columns(reference=pl.Series(references)).write_csv(
        path
    )
    analysis = covey.explore(path, 3, ignore=["reference"], memory="1kB")
    assert analysis.rows["reference"].to_list() == references
