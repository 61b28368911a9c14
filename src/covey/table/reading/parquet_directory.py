"""List the Parquet files and Hive partition keys of a table that is stored as a directory."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import unquote

import polars as pl

from covey._text import format_quoted_list, quote_text
from covey.table.reading import files
from covey.table.reading.errors import ReadError
from covey.table.reading.inference.columns import ColumnTypeInferrer, ParsedColumn
from covey.table.reading.inference.dates import DateParser
from covey.table.reading.inference.parsing import BooleanParser
from covey.table.reading.options import ReadOptions
from covey.table.reading.table_formats import check_table_format

OUTPUT_MARKER = ".covey-files.json"  # Marks a directory of covey's output.
_PARQUET_SUFFIXES = (".parquet", ".parq", ".pq")
_NULL_PARTITION_KEY = "__HIVE_DEFAULT_PARTITION__"


def list_parquet_files(directory: Path) -> tuple[list[Path], list[str]]:
    """Return the Parquet files at any depth below `directory`, in natural order, and notes.

    Raise ReadError if there are none, or if `check_table_format` rejects the directory.
    """
    parquet_paths, other_names = [], []
    paths = sorted(_iterate_visible_files(directory), key=_get_natural_sort_key)
    for path in paths:
        if path.suffix.lower() in _PARQUET_SUFFIXES or files.read_prefix(path, 4) == b"PAR1":
            parquet_paths.append(path)
        else:
            other_names.append(str(path.relative_to(directory)))
    check_table_format(directory, paths, parquet_paths)
    if not parquet_paths:
        contents = f"only {format_quoted_list(other_names)}" if other_names else "nothing"
        raise ReadError(f"The directory contains {contents}. Name a file, or a Parquet directory.")
    return parquet_paths, [
        f"Skipped what is not Parquet: {format_quoted_list(other_names)}."
    ] if other_names else []


def _iterate_visible_files(directory: Path) -> Iterator[Path]:
    """Yield files recursively, skipping hidden names, covey's output and symlink cycles."""
    with files.wrap_os_errors(directory):
        entries = list(os.scandir(directory))
    for entry in entries:
        path = Path(entry.path)
        # Spark and Hive store metadata under names such as _SUCCESS and _temporary.
        if entry.name.startswith(".") or (entry.name.startswith("_") and "=" not in entry.name):
            continue
        if entry.is_file() or (entry.is_symlink() and not path.exists()):
            yield path
        elif entry.is_dir() and not (path / OUTPUT_MARKER).exists():
            is_cycle = entry.is_symlink() and directory.resolve().is_relative_to(path.resolve())
            yield from () if is_cycle else _iterate_visible_files(path)


def _get_natural_sort_key(path: Path) -> list[list[str | int]]:
    """Sort part.2 before part.10, which is the order in which Dask numbers them."""
    token_lists = (re.split("([0-9]+)", component) for component in path.parts)
    return [
        [int(token) if index % 2 else token for index, token in enumerate(tokens)]
        for tokens in token_lists
    ]


def parse_partition_keys(directory: Path, parquet_paths: list[Path]) -> pl.DataFrame | None:
    """Return one row per file with the values of its `key=value` directories, or None."""
    rows = []
    for parquet_path in parquet_paths:
        pairs = (name.partition("=") for name in parquet_path.relative_to(directory).parts[:-1])
        rows.append(
            {unquote(key): unquote(value) for key, equals, value in pairs if key and equals}
        )
        if rows[-1].keys() != rows[0].keys():
            first, other = (
                quote_text(str(path.relative_to(directory)))
                for path in (parquet_paths[0], parquet_path)
            )
            raise ReadError(f"{first} and {other} are in directories with different keys.")
    if not rows[0]:
        return None
    cells = [
        pl.Series(key, [row[key] for row in rows]).replace([_NULL_PARTITION_KEY, ""], None)
        for key in rows[0]
    ]
    inferrer = ColumnTypeInferrer(ReadOptions(decimal="."), None, lambda name, _: name)
    columns = zip(cells, inferrer.parse_columns(cells, {}, ()), strict=True)
    return pl.DataFrame(
        [parsed.values if _is_lossless(keys, parsed) else keys for keys, parsed in columns]
    )


def _is_lossless(keys: pl.Series, parsed: ParsedColumn) -> bool:
    """Whether parsing preserved `keys`. A program wrote them, so NA and 1.10 are deliberate."""
    values = parsed.values
    if parsed.parser is None or (values.count(), values.n_unique()) != (
        keys.count(),
        keys.n_unique(),
    ):
        return False
    if isinstance(parsed.parser, DateParser | BooleanParser):
        return True
    # Writers differ on whether the float 2 is "2" or "2.0".
    formatted = values.cast(pl.String).str.strip_suffix(".0")
    return formatted.equals(keys.str.strip_suffix(".0"))
