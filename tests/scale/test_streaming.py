"""A streamed file must produce the same results as that file loaded in memory."""

import json
import socket
import zipfile
from collections import Counter

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from polars.testing import assert_frame_equal
from sklearn.metrics import adjusted_rand_score
from typer.testing import CliRunner

import covey
from covey.analysis.streaming_inputs import open_table
from covey.cli.main import app
from covey.table.reading import cache_stream_on_disk, open_stream
from covey.table.reading.csv.partitions import CsvPartition
from tests.customers import make_customers, make_survey
from tests.support import run_python
from tests.table.partitioning import make_uneven_edges, to_dask_frame

pytestmark = pytest.mark.usefixtures("small_partitions")
STREAMING_OPTIONS = {"memory": "1kB"}
TABLE = make_customers(3000).with_columns(weight=1.0 + pl.int_range(3000) % 3)


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    TABLE.write_csv("customers.csv")


def write_parquet_directory(table, directory="parts"):
    table.with_columns(pl.int_range(len(table)).alias("at") // 1100).write_parquet("whole.parquet")
    for (partition_index,), partition in pl.read_parquet("whole.parquet").group_by("at"):
        partition.drop("at").write_parquet(
            f"{directory}/part-{partition_index}.parquet", mkdir=True
        )
    return directory


def run_failing_command(command):
    result = CliRunner().invoke(app, command.split(), catch_exceptions=False)
    assert result.exit_code == 1
    assert len(result.stderr.splitlines()) == 1
    return result.stderr


@pytest.mark.parametrize("kind", ["csv", "parquet", "folder", "dask"])
def test_explore_matches_in_memory(kind):
    TABLE.write_parquet("customers.parquet")
    data = {
        "folder": lambda: write_parquet_directory(TABLE),
        "dask": lambda: to_dask_frame(TABLE.to_pandas(), make_uneven_edges(len(TABLE))),
    }.get(kind, lambda: f"customers.{kind}")()
    options = {"label": "segment", "weight": "weight"}
    streamed, in_memory = (
        covey.explore(data, **options, **STREAMING_OPTIONS),
        covey.explore(TABLE, **options),
    )
    assert not isinstance(streamed.rows, pl.DataFrame)
    assert (streamed.k, streamed.summary.sizes) == (in_memory.k, in_memory.summary.sizes)
    assert_allclose(streamed.model.shares, in_memory.model.shares)
    assert_frame_equal(pl.concat(streamed.rows), in_memory.rows, abs_tol=1e-3)
    assert_array_equal(streamed.labels, in_memory.labels)


@pytest.mark.parametrize("method", ["kmeans", "latent-classes", "ward", "sse"])
def test_sampled_explore_assigns_and_counts_all_rows(method, small_sample):
    options = {"k": 3, "method": method, "use": ["spend", "visits"]}
    streamed = covey.explore("customers.csv", **options, **STREAMING_OPTIONS)
    streamed.save("out")
    rows = pl.read_parquet("out/rows.parquet")
    assert_frame_equal(rows.select(TABLE.columns), TABLE)
    assert adjusted_rand_score(rows["cluster"], TABLE["segment"]) > 0.98
    assert streamed.summary.n_rows == 3000
    assert streamed.summary.sizes == np.bincount(rows["cluster"]).tolist()
    assert "random sample of 500" in " ".join(streamed.summary.findings)
    assert ("branches of 1,000 micro-clusters" in streamed.to_html()) == (method in ("ward", "sse"))
    assert pl.read_csv("out/profile.csv")["sampled_rows"].unique().to_list() == [500]
    in_memory = covey.explore(TABLE, **options)
    assert_allclose(rows["pc1"], in_memory.rows["pc1"], atol=1e-5)
    if method == "kmeans":
        assert_allclose(
            streamed.model.predictor.centers, in_memory.model.predictor.centers, atol=1e-3
        )


def test_level_and_outlier_outside_sample_are_detected(small_sample):
    table = make_survey(3000).with_columns(pl.col("income").log())
    table[2999, "q1"], table[1234, "income"] = "unsure", 900.0
    table.write_csv("survey.csv")
    streamed = covey.explore("survey.csv", 2, ignore=["side"], **STREAMING_OPTIONS)
    assert streamed.summary.method == "latent-classes"
    assert not streamed.model.apply(table).unseen
    assert_array_equal(streamed.model.apply(table).labels, streamed.labels)
    assert streamed._result.outliers[0].name == "1235"


def build_table_with_outliers(offset):
    """Return `TABLE` with `offset` added to the visits of three rows outside the small sample."""
    is_far = pl.int_range(len(TABLE)).is_in([11, 1234, 2001])
    return TABLE.with_columns(pl.col("visits") + offset * is_far, is_far=is_far)


def test_outliers_outside_sample_do_not_form_cluster(small_sample):
    build_table_with_outliers(400).write_csv("far.csv")
    options = {"method": "ward", "use": ["spend", "visits"], "scaling": "standard"}
    streamed, in_memory = (
        covey.explore("far.csv", **options, **memory_options)
        for memory_options in (STREAMING_OPTIONS, {})
    )
    assert np.flatnonzero(streamed.labels == -1).tolist() == [11, 1234, 2001]
    assert adjusted_rand_score(streamed.labels, in_memory.labels) > 0.97


def test_clipping_outside_sample_is_reported(small_sample):
    build_table_with_outliers(10_000).write_csv("far.csv")
    options = {"k": 3, "use": ["spend", "visits"]}
    streamed, in_memory = (
        covey.explore("far.csv", **options, **memory_options)
        for memory_options in (STREAMING_OPTIONS, {})
    )
    assert "kept within" in streamed.summary.columns["visits"].treatment
    assert streamed.summary.columns == in_memory.summary.columns


def test_high_weight_rows_are_sampled(small_sample):
    table = build_table_with_outliers(60).with_columns(weight=1 + 1000 * pl.col("is_far"))
    table.write_csv("heavy.csv")
    options = {"use": ["spend", "visits"], "weight": "weight", "scaling": "standard"}
    streamed, in_memory = (
        covey.explore("heavy.csv", 4, **options, **memory_options)
        for memory_options in (STREAMING_OPTIONS, {})
    )
    assert adjusted_rand_score(streamed.labels, in_memory.labels) > 0.97
    sample = streamed._result.preprocessed
    outlier_weights = sample.weights[sample.source.table["is_far"].to_numpy()]
    assert outlier_weights.sum() / sample.weights.sum() == pytest.approx(0.5, abs=0.01)


def test_text_is_parsed_once_across_passes(monkeypatch):
    monkeypatch.setattr("covey.table.reading.streaming._get_spill_capacity", lambda: 10**9)
    original_parse, parse_counts = CsvPartition.__call__, Counter()
    monkeypatch.setattr(
        CsvPartition,
        "__call__",
        lambda partition: parse_counts.update([partition.byte_range]) or original_parse(partition),
    )
    TABLE.select("spend", "visits").write_csv("numbers.csv")
    covey.explore("numbers.csv", 3, **STREAMING_OPTIONS).save("out")
    first_count, *other_counts = (
        parse_counts[byte_range]
        for byte_range in sorted(parse_counts, key=lambda byte_range: byte_range.start)
    )
    assert (first_count, set(other_counts)) == (
        2,
        {1},
    )  # Partition 0 is also parsed for names and notes.


@pytest.mark.parametrize("free_disk_bytes", [0, 30_000, 10**9])
def test_spilled_partitions_do_not_depend_on_free_disk_space(monkeypatch, free_disk_bytes):
    monkeypatch.setattr(
        "covey.table.reading.streaming._get_spill_capacity", lambda: free_disk_bytes
    )
    stream = open_stream("customers.csv", piece_bytes=20_000)
    for spilled_partition, partition in 2 * list(
        zip(cache_stream_on_disk(stream).pieces, stream.pieces, strict=True)
    ):
        assert_frame_equal(spilled_partition().table, partition().table, check_exact=True)
        assert_frame_equal(spilled_partition().as_typed(), partition().as_typed())


def test_large_row_group_is_read_in_column_batches(monkeypatch):
    monkeypatch.setattr("covey.table.reading.parquet._MAX_FETCH_BYTES", 10_000)
    TABLE.write_parquet("customers.parquet")
    original_collect, column_counts = pl.LazyFrame.collect, []
    stream = open_stream("customers.parquet", piece_bytes=20_000)

    def collect_and_record(scan, **options):
        column_counts.append(len(scan.collect_schema()))
        return original_collect(scan, **options)

    monkeypatch.setattr(pl.LazyFrame, "collect", collect_and_record)
    assert_frame_equal(pl.concat(partition().table for partition in stream.pieces), TABLE)
    assert max(column_counts) < TABLE.width / 2


def test_large_row_group_reduces_read_concurrency(monkeypatch):
    monkeypatch.setattr("covey.table.reading.parquet._MAX_FETCH_BYTES", 10_000)
    table, concurrency_limits = pl.DataFrame(np.random.default_rng(0).random((40_000, 2))), []
    for row_group_size in 1000, 40_000:
        table.write_parquet("a.parquet", row_group_size=row_group_size)
        concurrency_limits.append(
            open_table("a.parquet", {}, 500_640_000).partitions.engine._max_concurrency
        )
    assert concurrency_limits == [4, 1]


@pytest.mark.parametrize("file_name", ["a.csv.gz", "a.zip", "a.npy"])
def test_non_streamable_input_respects_memory_limit(tmp_path, file_name):
    values = np.tile(np.arange(8.0).reshape(4, 2), (2000, 1))
    np.save("a.npy", values)
    np.savetxt("a.csv.gz", values, delimiter=",")
    with zipfile.ZipFile("a.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.write("a.npy")
    assert "cannot be read in pieces" in run_failing_command(f"explore {file_name} --memory 1kB")
    assert open_table(file_name, {}, "1GB").table.shape == values.shape


def test_apply_matches_in_memory():
    model = covey.explore(TABLE, 3, ignore=["segment", "weight"]).model
    new_table = make_customers(25_000, seed=1).with_columns(
        pl.col("visits") * 3, pl.col("region").replace({"west": "east", "south": "north"})
    )
    new_table.write_csv("later.csv")
    streamed, in_memory = model.apply("later.csv", **STREAMING_OPTIONS), model.apply("later.csv")
    assert_frame_equal(pl.concat(streamed.rows), in_memory.rows)
    assert {"visits", "region"} <= in_memory.drift.keys()
    assert in_memory.drift["region"] == pytest.approx((TABLE["region"] == "south").mean(), abs=0.03)
    for name in "n_rows", "sizes", "unseen", "drift", "warnings":
        assert getattr(streamed, name) == getattr(in_memory, name)


def test_apply_reports_non_numeric_tokens_from_all_partitions():
    model = covey.explore(TABLE, 3, ignore=["segment", "weight"]).model
    text_column = TABLE["spend"].cast(pl.String).scatter([1500, 2999], ["refused", "unsure"])
    TABLE.with_columns(text_column).write_parquet("later.parquet")
    notes = model.apply("later.parquet", **STREAMING_OPTIONS).notes
    assert notes == ("Took 'refused' and 'unsure' for missing in 'spend'.",)
    assert notes == model.apply("later.parquet").notes


def test_commands_write_parquet_and_can_be_rerun(tmp_path):
    explore_command = "explore customers.csv -k 3 --memory 1kB --out fit"
    for command in (
        explore_command,
        explore_command,
        "apply fit customers.csv --memory 1kB --out new",
    ):
        assert CliRunner().invoke(app, command.split(), catch_exceptions=False).exit_code == 0
    assert_frame_equal(pl.read_parquet("fit/rows.parquet"), pl.read_parquet("new/rows.parquet"))
    assert json.loads((tmp_path / "new/summary.json").read_text())["n_rows"] == 3000
    assert "is the input" in run_failing_command(
        "apply fit new/rows.parquet --memory 1kB --out new"
    )


def test_invalid_input_errors_state_cause():
    assert "written as Parquet" in run_failing_command(
        "explore customers.csv --memory 1kB --format csv"
    )
    assert "such as 4GB" in run_failing_command("explore customers.csv --memory lots")
    assert "gower" in run_failing_command("explore customers.csv --memory 1kB --metric gower")
    TABLE.drop("age").write_parquet(f"{write_parquet_directory(TABLE)}/part-9.parquet")
    message = run_failing_command("explore parts --memory 1kB")
    assert "part-9.parquet" in message
    assert "age" in message


def test_unreachable_scheduler_error_includes_address(monkeypatch):
    monkeypatch.setattr("covey.dataset.dask_client._CONNECT_TIMEOUT_SECONDS", 0.2)
    with socket.socket() as bound_socket:  # Bound, so that no other process listens on this port.
        bound_socket.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{bound_socket.getsockname()[1]}"
        assert f"No Dask scheduler answers at {address}" in run_failing_command(
            f"explore customers.csv --scheduler {address}"
        )


def test_without_dask_streaming_works_and_scheduler_prints_install_hint(tmp_path):
    # Use a subprocess: threads of this process's Dask cluster still import from Dask.
    code = f"""
        import os, sys
        sys.modules["dask"] = sys.modules["distributed"] = None
        os.chdir({str(tmp_path)!r})
        import covey
        from typer.testing import CliRunner
        from covey.cli.main import app
        covey.explore("customers.csv", 3, memory="1kB").save("out")
        result = CliRunner().invoke(app, "explore customers.csv --scheduler tcp://127.0.0.1:1")
        print(result.exit_code, result.stderr)
    """
    (error_line,) = run_python(code).splitlines()
    assert error_line.startswith("1 Error: ")
    assert 'pip install ".[dask]"' in error_line
    assert (tmp_path / "out" / "model.json").is_file()
