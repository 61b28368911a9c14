"""Detect a text encoding, and transcode to UTF-8."""

import chardet

from covey.table.reading.errors import ReadError

# The few letters in a numeric table cannot distinguish code pages. Each additional candidate
# makes chardet misclassify some Western tables as Baltic, Cyrillic or Chinese.
_ENCODINGS = (
    *("ascii", "utf-8", "utf-8-sig", "cp1252"),
    *(f"utf-{bits}{order}" for bits in (16, 32) for order in ("", "-le", "-be")),
)
_ASCII_PREFIX_BYTES = 1 << 20  # With no byte above 127, the remainder of a file adds no evidence.


def detect_encoding(data: bytes) -> chardet.DetectionDict:
    """Return chardet's result for `data`, among ASCII, cp1252 and the UTF encodings."""
    max_bytes = _ASCII_PREFIX_BYTES if data.isascii() else len(data)
    return chardet.detect(data, max_bytes=max_bytes, include_encodings=_ENCODINGS)


def convert_to_utf8(data: bytes, encoding: str | None) -> tuple[bytes, list[str]]:
    """Return `data` as UTF-8, and a note if a non-Unicode `encoding` had to be detected."""
    if encoding is not None:
        return transcode_to_utf8(data, encoding), []
    detection = detect_encoding(data)
    if (encoding := detection["encoding"]) is None:
        raise ReadError(
            f"The file is binary ({detection['mime_type']}), and not a workbook or a Parquet, "
            "Arrow, NPY, SPSS, Stata or SAS file. Export the table as CSV."
        )
    if encoding in ("ascii", "utf-8"):
        return data, []
    note = f"Read the text as {encoding}. If letters look wrong, set `encoding`."
    return transcode_to_utf8(data, encoding), [] if encoding.lower().startswith("utf") else [note]


def transcode_to_utf8(data: bytes, encoding: str, n_lines_before: int = 0) -> bytes:
    """Transcode `data` from `encoding`. `n_lines_before` offsets the line number in an error."""
    try:
        return data.decode(encoding).encode()
    except UnicodeDecodeError as error:
        line = data[: error.start].decode(encoding, "replace").count("\n") + n_lines_before + 1
        raise ReadError(
            f"Line {line:,} is not valid {encoding}. Set `encoding`.", option="encoding"
        ) from None
