"""Read a table that is larger than memory in partitions, and cache parsed partitions on disk."""

import os
import shutil
import tempfile
import weakref
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from threading import Lock
from typing import Any

import polars as pl

from covey.table.reading import arrow_ipc, files, limits, parquet, statistical
from covey.table.reading.csv.decoding import detect_encoding
from covey.table.reading.csv.schema_scan import MapFunction, scan_schema
from covey.table.reading.errors import ReadError, prefix_errors
from covey.table.reading.options import ReadOptions, validate_read_options
from covey.table.reading.result import ReadResult, TableStream


def cache_stream_on_disk(stream: TableStream) -> TableStream:
    """Return a process-local stream that parses each partition once, if disk space allows."""
    try:
        spill = _SpillCache(stream)
    except OSError:
        return stream
    return replace(
        stream, pieces=[partial(spill.read, index) for index in range(len(stream.pieces))]
    )


class _SpillCache:
    """A thread-safe cache of parsed partitions, stored as Arrow IPC in one temporary file."""

    def __init__(self, stream: TableStream) -> None:
        self._stream, self._max_bytes, self._lock = stream, _get_spill_capacity(), Lock()
        self._byte_ranges: dict[int, tuple[int, int]] = {}
        self._end_offset = 0
        # The file is unnamed, so even a killed process leaves no user data behind.
        self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        weakref.finalize(self, self._file.close)

    def read(self, index: int) -> ReadResult:
        """Return partition `index` from the cache, or parse it and try to cache it."""
        parse = self._stream.pieces[index]
        if index not in self._byte_ranges:
            partition = parse()
            if self._max_bytes:
                self._store(index, partition.table.write_ipc(None, compression="lz4").getvalue())
            return partition
        start, size = self._byte_ranges[index]
        with self._lock:
            self._file.seek(start)
            serialized = self._file.read(size)
        table, get_raw_text = pl.read_ipc(serialized), partial(_read_raw_text, parse)
        return replace(self._stream.head, table=table, notes=(), _as_typed=get_raw_text)

    def _store(self, index: int, serialized: bytes) -> None:
        """Append `serialized` to the file. Stop caching if it does not fit or the write fails."""
        with self._lock:
            with suppress(OSError):
                self._file.seek(self._end_offset)
                if self._end_offset + len(serialized) <= self._max_bytes and self._file.write(
                    serialized
                ) == len(serialized):
                    self._byte_ranges[index] = self._end_offset, len(serialized)
                    self._end_offset += len(serialized)
                    return
            self._max_bytes = 0


def _read_raw_text(parse: Callable[[], ReadResult]) -> pl.DataFrame:
    """Read the partition again with `parse`, and return its unparsed cells."""
    return parse().as_typed()


def _get_spill_capacity() -> int:
    """Return half the free temporary space, leaving the remainder for the output."""
    return shutil.disk_usage(tempfile.gettempdir()).free // 2


DEFAULT_PARTITION_BYTES = 32_000_000


def open_stream(
    path: str | os.PathLike[str],
    *,
    piece_bytes: int = DEFAULT_PARTITION_BYTES,
    map: MapFunction = map,
    **options: Any,
) -> TableStream:
    """Open a Parquet file, a directory of them or delimited text, to be read in partitions.

    The concatenated partitions equal `read_table(path, **options)`. Text is scanned once here, to
    resolve its schema and to raise any error early.

    Parameters
    ----------
    path : str or path
    piece_bytes : int
        The approximate size of one partition in memory.
    map : callable
        Like the built-in `map`. It runs the schema scan, which a cluster can distribute.
    **options
        Those of `read_table`. Text is UTF-8 unless `encoding` is set.
    """
    read_options = validate_read_options(**options)
    if (resolved_path := files.resolve_path(os.fspath(path))) is None:
        raise ReadError(f"Standard input cannot be read in pieces. {limits.STREAMING_HINT}")
    with prefix_errors(resolved_path.name):
        if read_options.transpose:
            raise ReadError("With `transpose`, a table cannot be read in pieces.")
        match _detect_stream_format(resolved_path, read_options):
            case "parquet":
                plan = parquet.partition_parquet(resolved_path, read_options, piece_bytes)
            case "text":
                plan = scan_schema(resolved_path, read_options, piece_bytes, map)
            case _:
                raise ReadError(
                    f"A file of this kind cannot be read in pieces. {limits.STREAMING_HINT}"
                )
    head = plan.readers[0]()
    head = replace(head, notes=(*plan.notes, *head.notes))
    return TableStream(head, plan.readers, plan.sizes, plan.is_slow, plan.extra_bytes)


def estimate_memory_bytes(path: str | os.PathLike[str]) -> int | None:
    """Estimate the table's size in memory. Return None if it cannot be streamed."""
    resolved_path = files.resolve_path(os.fspath(path))
    if resolved_path is None or not resolved_path.exists():
        return None
    with prefix_errors(resolved_path.name):
        match _detect_stream_format(resolved_path, ReadOptions()):
            case "parquet":
                return parquet.estimate_parquet_bytes(resolved_path)
            case "text":
                return limits.estimate_table_bytes(
                    files.read_prefix(resolved_path, 1 << 16), files.get_file_size(resolved_path)
                )
    return None


def check_unstreamable_size(path: str | os.PathLike[str], max_bytes: float) -> None:
    """Raise ReadError if a file that cannot be streamed exceeds `max_bytes` when decompressed."""
    if (
        resolved_path := files.resolve_path(os.fspath(path))
    ) is not None and resolved_path.is_file():
        with prefix_errors(resolved_path.name):
            if _measure_table_bytes(resolved_path, max_bytes) > max_bytes:
                raise ReadError(
                    "The table needs more than `memory` allows, and a file of this kind cannot be "
                    f"read in pieces. {limits.STREAMING_HINT}"
                )


def _measure_table_bytes(path: Path, max_bytes: float) -> int:
    """Return the decompressed size of `path`, or that of the cells that its metadata counts."""
    size = files.measure_decompressed_size(path, max_bytes)
    if (file_format := files.detect_path_format(path)) == "arrow":
        return max(size, 8 * arrow_ipc.count_cells(path))
    if file_format not in statistical.FORMATS:
        return size
    # Every byte is valid Latin-1, so a label's encoding cannot fail the count.
    options = ReadOptions(encoding="iso-8859-1")
    return max(size, 8 * statistical.count_cells(path, str(file_format), options))


def _detect_stream_format(resolved_path: Path, options: ReadOptions) -> files.FileFormat | None:
    """Return the format at `resolved_path`, or None for a pipe or text that cannot be split.

    Text cannot be split if its encoding is undetected, or does not store LF as one byte.
    """
    if (file_format := files.detect_path_format(resolved_path)) != "text":
        return file_format
    encoding = (
        options.encoding or detect_encoding(files.read_prefix(resolved_path, 1 << 12))["encoding"]
    )
    # A partition must be able to start at any line end, which excludes UTF-16 and UTF-32.
    return file_format if encoding and b"\n".decode(encoding, "ignore") == "\n" else None
