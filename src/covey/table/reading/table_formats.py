"""Reject a directory in which a transaction log decides which Parquet rows are current."""

import re
from collections.abc import Collection, Iterator
from pathlib import Path, PurePosixPath
from urllib.parse import unquote

import msgspec

from covey._text import format_quoted_list, quote_text
from covey.table.reading import files
from covey.table.reading.errors import ReadError, format_cause

_HIVE_WRITE_ID = "0" + "[0-9]" * 6
# A glob that matches in the root or a partition of a table -> the table's description.
_FORMAT_BY_MARKER = {
    "_delta_log": "a Delta table",
    "metadata/[v0-9]*.metadata.json*": "an Iceberg table",
    ".hoodie*": "a Hudi table",
    "schema/schema-[0-9]*": "a Paimon table",
    "ducklake-????????-????-*.parquet": "a DuckLake table",
    f"base_{_HIVE_WRITE_ID}*": "a transactional Hive table",
    f"delta_{_HIVE_WRITE_ID}_{_HIVE_WRITE_ID}*": "a transactional Hive table",
}
# The directories between a table's root and its data files.
_INNER_DIRECTORY_NAME = re.compile(r".+=.*|data|bucket-[0-9]+")
_DATABRICKS_TRANSACTION_ID = re.compile(r"-tid-([0-9]+)-")
_REMEDY = "Export the table as plain Parquet."


class _SparkLogEntry(msgspec.Struct):
    path: str


class _DatabricksCommit(msgspec.Struct):
    added: list[str] = []
    removed: list[str] = []


def check_table_format(
    root: Path, paths: Collection[Path], parquet_paths: Collection[Path]
) -> None:
    """Raise if `parquet_paths` may hold rows that are not in the table.

    `paths` are all the visible files below `root`.
    """
    parents = {parent for path in paths for parent in path.relative_to(root).parents}
    directories = [root / parent for parent in sorted(parents | {Path()})]
    for directory in (*directories, *_list_enclosing_directories(root)):
        for marker, description in _FORMAT_BY_MARKER.items():
            if any(directory.glob(marker)):
                raise ReadError(
                    f"The directory holds files of {description}, which can include deleted and "
                    f"superseded rows. {_REMEDY}"
                )
        # These two writers usually leave only committed files, which are plain Parquet.
        try:
            uncommitted_names = [
                *_find_uncommitted_spark_files(directory, parquet_paths),
                *_find_uncommitted_databricks_files(directory),
            ]
        except msgspec.DecodeError as error:
            raise ReadError(
                f"The commit log in {quote_text(directory.name)} is invalid "
                f"({format_cause(error)}). {_REMEDY}"
            ) from None
        if uncommitted_names:
            raise ReadError(
                f"The commit log in {quote_text(directory.name)} excludes "
                f"{format_quoted_list(uncommitted_names)}, left by a failed, running or "
                f"overwritten job. {_REMEDY}"
            )


def _list_enclosing_directories(root: Path) -> Iterator[Path]:
    """Yield successive parents of `root`, while the child is named key=value, data or bucket-N."""
    directory = root.resolve()
    while _INNER_DIRECTORY_NAME.fullmatch(directory.name):
        directory = directory.parent
        yield directory


def _find_uncommitted_spark_files(directory: Path, parquet_paths: Collection[Path]) -> list[str]:
    """Return the names of the `parquet_paths` in `directory` that its Spark log, if any, omits.

    Each log of a Structured Streaming sink has a version line, then a JSON line per file.
    """
    if not (log_directory := directory / "_spark_metadata").is_dir():
        return []
    decoder = msgspec.json.Decoder(_SparkLogEntry)
    committed_names = {
        PurePosixPath(unquote(entry.path)).name  # Names are unique, and the table may have moved.
        for log_path in log_directory.glob("[0-9]*")
        for entry in decoder.decode_lines(_read_log(log_path).partition(b"\n")[2])
    }
    return [
        path.name
        for path in parquet_paths
        if path.name not in committed_names and path.resolve().is_relative_to(directory.resolve())
    ]


def _find_uncommitted_databricks_files(directory: Path) -> list[str]:
    """Return the names of the files in `directory` that a job removed or never committed.

    A job writes `_started_ID`, then data files named with ID, then `_committed_ID`.
    """
    commits = {
        path.name.removeprefix("_committed_"): msgspec.json.decode(
            _read_log(path), type=_DatabricksCommit
        )
        for path in directory.glob("_committed_[0-9]*")
    }
    started_ids = {path.name.removeprefix("_started_") for path in directory.glob("_started_*")}
    transaction_ids = started_ids | commits.keys()
    added_names = {name for commit in commits.values() for name in commit.added}
    excluded_names = {name for commit in commits.values() for name in commit.removed}
    for path in directory.glob("part-*-tid-*"):
        match = _DATABRICKS_TRANSACTION_ID.search(path.name)
        if match and match[1] in transaction_ids and path.name not in added_names:
            excluded_names.add(path.name)
    return sorted(name for name in excluded_names if (directory / name).exists())


def _read_log(path: Path) -> bytes:
    with files.wrap_os_errors(path):
        return path.read_bytes()
