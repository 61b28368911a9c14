"""Resolve a path, detect the file's format, and load its decompressed bytes."""

import math
import os
import re
import sys
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from io import BytesIO
from pathlib import Path, PurePosixPath
from typing import IO, Any, Literal
from xml.etree.ElementTree import ParseError

# Twice as fast as the gzip module on CSV, and eight times on a file that exceeds the size limit.
from zlib_ng import zlib_ng
from zlib_ng.gzip_ng import GzipNGFile

from covey._text import format_quoted_list
from covey.table.reading import limits
from covey.table.reading.errors import ReadError, format_cause

type FileFormat = Literal[
    "text", "json", "arff", "workbook", "parquet", "arrow", "npy", "archive",
    "sav", "por", "dta", "sas7bdat", "xpt",
]  # fmt: skip

STANDARD_INPUT = "-"
ARROW_STREAM_MAGIC = b"\xff\xff\xff\xff"
_SIGNATURES: dict[FileFormat, re.Pattern[bytes]] = {
    "npy": re.compile(rb"\x93NUMPY"),
    "arrow": re.compile(rb"ARROW1\0|FEA1[^\n]*\0|" + ARROW_STREAM_MAGIC),
    "sav": re.compile(rb"\$FL[23]@\(#\)"),
    "por": re.compile(rb".{40}ASCII SPSS PORT FILE"),
    # Before Stata 13, a file starts with its version, byte order and type.
    "dta": re.compile(rb"<stata_dta>|[\x68-\x73][\x01\x02]\x01"),
    "sas7bdat": re.compile(rb"\0{12}\xc2\xea\x81\x60"),
    "xpt": re.compile(rb"HEADER RECORD\*{7}LIB"),
    # Below a comment or a code fence, JSON is invalid, but must not be misread as CSV.
    "json": re.compile(rb'(?:\xef\xbb\xbf)?(?:\s*+(?://|```|#)[^\n]*+)*+\s*+(?:\{\s*"|\[\s*[\[{])'),
    "arff": re.compile(rb"(?i)(?:\xef\xbb\xbf)?(?:\s*+%[^\r\n]*+)*+\s*+@relation\s"),
}
_SIGNATURE_BYTES = 1 << 16  # ARFF files open with pages of comments.
_GZIP_MAGIC, _ZIP_MAGIC, _XLS_MAGIC = b"\x1f\x8b", b"PK\x03\x04", b"\xd0\xcf\x11\xe0"
_WORKBOOK_MEMBERS = {"xl/workbook.xml", "xl/workbook.bin", "content.xml"}
_ARCHIVE_ERRORS: tuple[Any, ...] = (
    zipfile.BadZipFile,
    zlib.error,
    zlib_ng.error,
    ParseError,
    EOFError,
    OSError,
    ValueError,
)
_READ_CHUNK_BYTES = 1 << 24
_COUNT_CHUNK_BYTES = 1 << 20  # Fits in the CPU cache.


def resolve_path(path: str) -> Path | None:
    """Return `path` as an absolute path, or None for standard input."""
    # Path.expanduser raises on a name that merely starts with a tilde.
    return None if path == STANDARD_INPUT else Path(os.path.expanduser(path)).absolute()  # noqa: PTH111


@contextmanager
def wrap_os_errors(path: str | Path) -> Iterator[None]:
    """Re-raise an OSError with a single-line message that names `path`."""
    try:
        yield
    except OSError as error:
        hint = " Only local files are read: download it first." if "://" in str(path) else ""
        raise type(error)(f"Cannot read {str(path)!r}: {error.strerror}.{hint}") from None


def load_bytes(path: str) -> bytes:
    """Return the bytes of a file or of standard input, if the table will fit in memory."""
    if (resolved_path := resolve_path(path)) is None:
        return _read_with_memory_check(sys.stdin.buffer)
    if resolved_path.is_file():
        _check_read_memory(read_prefix(resolved_path, 1 << 16), get_file_size(resolved_path))
    with wrap_os_errors(path):
        return resolved_path.read_bytes()


def _read_with_memory_check(file: IO[bytes] | GzipNGFile, size: int = 0) -> bytes:
    """Read `file`, checking memory against `size` or, if larger, the bytes read so far."""
    buffer, prefix = BytesIO(), b""
    while chunk := file.read(_READ_CHUNK_BYTES):
        prefix = prefix or chunk
        buffer.write(chunk)
        _check_read_memory(prefix, max(size, buffer.tell()), loaded_bytes=buffer.tell())
    return buffer.getvalue()


def _check_read_memory(prefix: bytes, size: int, loaded_bytes: int = 0) -> None:
    """Raise MemoryError unless a file of `size` bytes and its parsed table fit in memory."""
    if size > limits.MEMORY_CHECK_THRESHOLD_BYTES:
        table_bytes = (
            limits.estimate_table_bytes(prefix, size) if detect_format(prefix) == "text" else size
        )
        limits.check_read_memory(size - loaded_bytes + table_bytes)


def read_prefix(path: Path, byte_count: int) -> bytes:
    with wrap_os_errors(path), path.open("rb") as file:
        return file.read(byte_count)


def get_file_size(path: Path) -> int:
    with wrap_os_errors(path):
        return path.stat().st_size


def check_unchanged(path: Path, size: int) -> None:
    """Raise ReadError if `path` no longer has `size` bytes."""
    # The mtime is not compared: each machine of a cluster may have its own copy.
    if get_file_size(path) != size:
        raise ReadError("The file changed while it was being read. Run again once it is complete.")


def detect_format(prefix: bytes) -> FileFormat:
    """Detect a file's format from its magic bytes, since extensions are unreliable."""
    if prefix.startswith((_GZIP_MAGIC, _ZIP_MAGIC)):
        return "archive"
    if prefix.startswith(_XLS_MAGIC):
        return "workbook"
    # A CSV header may begin with "PAR1"; Parquet follows it with a control byte.
    if re.match(rb"PAR1[\x00-\x08\x0e-\x1f]", prefix) or prefix[:4] == prefix[-4:] == b"PAR1":
        return "parquet"
    matches = (name for name, signature in _SIGNATURES.items() if signature.match(prefix))
    return next(matches, "text")


def detect_path_format(path: Path) -> FileFormat | None:
    """Detect the format at `path`. Return None for a pipe, which can be read only once."""
    if path.is_dir():
        return "parquet"
    is_pipe = path.exists() and not path.is_file()
    return None if is_pipe else detect_format(read_prefix(path, _SIGNATURE_BYTES))


def measure_decompressed_size(path: Path, max_bytes: float) -> int:
    """Return the decompressed size of an archive, or else the file size; exact to `max_bytes`."""
    prefix, size = read_prefix(path, len(_ZIP_MAGIC)), get_file_size(path)
    with wrap_archive_errors():
        if prefix.startswith(_GZIP_MAGIC):
            with GzipNGFile(path) as gzip_file:
                return _count_decompressed_bytes(gzip_file, max_bytes)
        if prefix.startswith(_ZIP_MAGIC):
            with zipfile.ZipFile(path) as archive:
                if _WORKBOOK_MEMBERS.isdisjoint(archive.namelist()):
                    return sum(member.file_size for member in archive.infolist())
    return size


def decompress(data: bytes) -> tuple[FileFormat, bytes]:
    """Decompress `data` if it is a gzip or zip archive. Return the format and the bytes."""
    if data.startswith(_GZIP_MAGIC):
        data = _decompress_gzip(data)
    elif data.startswith(_ZIP_MAGIC) and not _is_workbook(data):
        data = _read_single_member(data)
    if data.startswith(_ZIP_MAGIC) and _is_workbook(data):
        return "workbook", data
    if (file_format := detect_format(data)) == "archive":
        raise ReadError("The archive holds another archive. Unpack it, and name the table's file.")
    return file_format, data


@contextmanager
def wrap_archive_errors() -> Iterator[None]:
    """Convert the errors that zipfile and gzip raise on a corrupt archive to ReadError."""
    try:
        yield
    except ReadError:
        raise
    # zipfile raises RuntimeError for a password, or an unsupported compression method.
    except (*_ARCHIVE_ERRORS, RuntimeError) as error:
        raise ReadError(
            f"The archive is broken, cut short or locked ({format_cause(error)})."
        ) from None


def _decompress_gzip(data: bytes) -> bytes:
    """Return the decompressed `data`. Raise if it is corrupt, or over the size or memory limit."""
    with wrap_archive_errors(), GzipNGFile(fileobj=BytesIO(data)) as archive:
        # Counting first rejects a file above the size limit without allocating its gigabytes.
        size = _count_decompressed_bytes(archive)
        archive.seek(0)
        return _read_with_memory_check(archive, size)


def _count_decompressed_bytes(archive: GzipNGFile, max_bytes: float = math.inf) -> int:
    """Decompress and discard up to the end or past `max_bytes`, and return the size so far.

    There is no cheaper source: the trailer wraps at 4 GiB and covers only the last member, and the
    prefix may have a far higher compression ratio than the remainder.
    """
    while True:
        limits.check_decompressed_size(size := archive.tell())
        if size > max_bytes or not archive.read(_COUNT_CHUNK_BYTES):
            return size


def _is_workbook(data: bytes) -> bool:
    """Return whether the zip `data` is a workbook. Raise if it is corrupt or too large."""
    with wrap_archive_errors(), zipfile.ZipFile(BytesIO(data)) as archive:
        limits.check_decompressed_size(sum(member.file_size for member in archive.infolist()))
        return not _WORKBOOK_MEMBERS.isdisjoint(archive.namelist())


def _read_single_member(data: bytes) -> bytes:
    """Return the bytes of the only non-hidden file in the zip `data`, or raise ReadError."""
    with wrap_archive_errors(), zipfile.ZipFile(BytesIO(data)) as archive:
        # macOS adds a hidden metadata file for each member.
        names = [
            name
            for name in archive.namelist()
            if not name.endswith("/") and not PurePosixPath(name).name.startswith(".")
        ]
        if len(names) != 1:
            contents = format_quoted_list(names) if names else "no file"
            raise ReadError(f"The archive holds {contents}. Unpack it, and name the table's file.")
        with archive.open(names[0]) as member:
            return _read_with_memory_check(member, archive.getinfo(names[0]).file_size)
