"""Directories of Parquet files: table formats with a transaction log, and partition keys."""

import json
from datetime import date
from urllib.parse import quote

import polars as pl
import pytest

from covey.table.reading import ReadError, open_stream, read_source, read_table

UUID = "019d3c25-7e58-7cfd-a1ea-d83222a57b7a"


def create_files(root, *names):
    for index, name in enumerate(names):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        if name.endswith(".parquet"):
            pl.DataFrame({"x": [index]}).write_parquet(root / name)
        else:
            (root / name).touch()


@pytest.mark.parametrize("directory", ["warehouse", "table", "partition"])
@pytest.mark.parametrize(
    ("format_name", "partition", "file_name", "marker"),
    [
        ("Delta", "k=1", "a.parquet", "_delta_log/00000000000000000000.json"),
        ("Iceberg", "data", "a.parquet", "metadata/v1.metadata.json"),
        ("Iceberg", "data/k=1", "a.parquet", f"metadata/00001-{UUID}.gz.metadata.json"),
        ("Hudi", "k=1", "a.parquet", ".hoodie/hoodie.properties"),
        ("Hudi", "2026/01", "a.parquet", "2026/01/.hoodie_partition_metadata"),
        ("Paimon", "k=1/bucket-0", "a.parquet", "schema/schema-0"),
        ("DuckLake", "k=1", f"ducklake-{UUID}.parquet", "README"),
        ("Hive", "k=1", "base_0000002/a.parquet", "README"),
        ("Hive", "k=1", "delta_0000001_0000001_0000/a.parquet", "README"),
    ],
)
def test_versioned_table_is_rejected(
    tmp_path, directory, format_name, partition, file_name, marker
):
    root = tmp_path / "table"
    create_files(root, f"{partition}/{file_name}", marker)
    path = {"warehouse": tmp_path, "table": root, "partition": root / partition}[directory]
    for read in read_table, open_stream:
        with pytest.raises(ReadError, match=f"{format_name} table.*Export"):
            read(path)


def test_unversioned_parquet_with_similar_names_is_read(tmp_path):
    names = "data/a.parquet", "base_20260101/a.parquet", "delta_2026_01/a.parquet"
    create_files(tmp_path, *names, "metadata/sales.metadata.json", "schema/schema.json")
    assert read_table(tmp_path).height == len(names)


def test_export_inside_versioned_table_is_read(tmp_path):
    create_files(tmp_path, "data/a.parquet", "metadata/v1.metadata.json", "export/a.parquet")
    assert read_table(tmp_path / "export").rows() == [(2,)]


@pytest.mark.parametrize("directory", [".", "k=1"])
def test_spark_sink_is_rejected_only_with_uncommitted_files(tmp_path, directory):
    create_files(tmp_path, "k=1/a.parquet", "k=1/b.parquet", "_spark_metadata/.10.crc")
    for log_name, name in ("9.compact", "a"), ("10", "b"):
        entry = json.dumps({"path": f"s3a://bucket/k=1/{name}.parquet", "action": "add"})
        (tmp_path / "_spark_metadata" / log_name).write_text(f"v1\n{entry}")
    assert read_table(tmp_path / directory).height == 2
    create_files(tmp_path, "k=1/retried.parquet")
    with pytest.raises(ReadError, match=r"excludes 'retried\.parquet',"):
        read_table(tmp_path / directory)


@pytest.mark.parametrize(
    "name",
    ["part-0-tid-1-old.parquet", "part-0-tid-2-retried.parquet", "part-0-tid-3-failed.parquet"],
)
def test_databricks_output_is_rejected_only_with_uncommitted_files(tmp_path, name):
    current_name = "part-0-tid-2-new.parquet"
    create_files(tmp_path, current_name, "_started_2", "_started_3")
    commit = {"added": [current_name], "removed": ["part-0-tid-1-old.parquet"]}
    (tmp_path / "_committed_2").write_text(json.dumps(commit))
    assert read_table(tmp_path).height == 1
    create_files(tmp_path, name)
    with pytest.raises(ReadError, match=f"excludes '{name}',"):
        read_table(tmp_path)


def test_invalid_commit_log_is_reported(tmp_path):
    create_files(tmp_path, "a.parquet", "_committed_1")
    with pytest.raises(ReadError, match=r"commit log .* is invalid"):
        read_table(tmp_path)


def read_partition_keys(root, keys):
    create_files(root, *(f"key={quote(key, safe='')}/a.parquet" for key in keys))
    result = read_source(root)
    assert pl.concat(partition().table for partition in open_stream(root).pieces).equals(
        result.table
    )
    return result.table.sort("x")["key"].to_list()


@pytest.mark.parametrize(
    "keys",
    [
        ["1.1", "1.10"],
        ["1.10", "1.2"],
        ["007", "7"],
        ["-07", "7"],
        ["2", "2.0"],
        ["+4915112000000", "+4915112000001"],
        ["1e5", "2e5"],
        ["$5", "$6"],
        ["9007199254740993", "0.5"],
        ["a", "a "],
        ["2024-1-31", "2024-01-31"],
    ],
    ids=" ".join,
)
def test_partition_keys_that_parsing_would_change_stay_text(tmp_path, keys):
    assert read_partition_keys(tmp_path, keys) == keys


@pytest.mark.parametrize(
    "expected",
    [
        {"7": 7, "-20": -20, "__HIVE_DEFAULT_PARTITION__": None},
        {"1": 1.0, "2.0": 2.0, "2.25": 2.25},
        {"True": True, "False": False},
        {"2024-01-31": date(2024, 1, 31)},
    ],
    ids=" ".join,
)
def test_canonical_partition_keys_are_parsed(tmp_path, expected):
    assert read_partition_keys(tmp_path, expected) == list(expected.values())
