"""Read Weka's ARFF format."""

import csv
import re
from dataclasses import replace
from io import StringIO

import numpy as np
import polars as pl
lazy from scipy.io import arff

from covey.table.reading import limits
from covey.table.reading.declarations import ColumnDeclaration
from covey.table.reading.errors import ReadError, format_cause
from covey.table.reading.options import ReadOptions
from covey.table.reading.result import ReadResult
from covey.table.reading.stored import build_stored_result, narrow_to_integers
from covey.table.times import convert_to_microseconds

_CHARACTER_REFERENCE = re.compile(r"&#([0-9]+);")
# SciPy infers the quoting from the first row alone, so a copy of a quoted row goes first.
_QUOTED_ROW = re.compile(
    r"\A(?P<header>(?>(?s:.*?)^[ \t]*(?i:@data)\b.*\n))"
    r"""(?P<rows>(?:[ \t]*%.*\n|[^'"\n]*\n)*+(?P<row>.*['"].*))""",
    re.MULTILINE,
)
_PEAK_BYTES_PER_BYTE = 16  # SciPy builds a Python object for each cell.


def read_arff(data: bytes, name: str, options: ReadOptions) -> ReadResult:
    """Read the dense numeric, nominal and date attributes of the UTF-8 `data`."""
    limits.check_read_memory(_PEAK_BYTES_PER_BYTE * len(data))
    # SciPy stores nominal values as ASCII, so other characters pass through it as references.
    text = data.decode().replace("&", "&#38;").encode("ascii", "xmlcharrefreplace").decode()
    text, probe_count = _QUOTED_ROW.subn(r"\g<header>\g<row>\n\g<rows>", text.replace("\r", ""))
    try:
        records, metadata = arff.loadarff(StringIO(text))
    except (
        arff.ArffError,
        csv.Error,
        IndexError,
        NotImplementedError,
        StopIteration,
        ValueError,
    ) as error:
        raise ReadError(
            f"The ARFF file cannot be read ({_unescape(format_cause(error))}). Its rows must be "
            "dense, and its attributes numeric, nominal or date. Save it as CSV."
        ) from None
    records, types = records[probe_count:], metadata.types()
    if "relational" in types:
        raise ReadError("The ARFF file has a relational attribute, so it is not one table.")
    stored = pl.DataFrame({_unescape(key): _to_series(records[key]) for key in metadata.names()})
    result = build_stored_result(stored, name, options, has_header=True)
    declarations = {
        column_name: ColumnDeclaration(is_nominal=type_name == "nominal")
        for column_name, type_name in zip(result.table.columns, types, strict=True)
    }
    return replace(result, declarations=declarations)


def _unescape(text: str) -> str:
    return _CHARACTER_REFERENCE.sub(lambda match: chr(int(match[1])), text)


def _to_series(values: np.ndarray) -> pl.Series:
    """Convert one attribute, with null for "?"."""
    if values.dtype.kind == "S":
        levels, codes = np.unique(values, return_inverse=True)
        names = [None if level == b"?" else _unescape(level.decode()) for level in levels]
        return pl.Series(names, dtype=pl.String).gather(codes)
    if values.dtype == "M8[D]":
        return pl.Series(np.ascontiguousarray(values))
    if values.dtype.kind == "M":
        return pl.Series(convert_to_microseconds(values))
    return narrow_to_integers(pl.Series(np.ascontiguousarray(values), nan_to_null=True))
