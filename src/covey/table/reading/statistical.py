"""Read SPSS, Stata and SAS files, with their labels and declared missing values."""

import codecs
from collections.abc import Mapping, Sequence
from dataclasses import replace
from io import BytesIO
from pathlib import Path
from typing import Any, NamedTuple

import polars as pl
lazy import pyreadstat

from covey.table.reading import limits
from covey.table.reading.errors import ReadError, format_cause
from covey.table.reading.layout.names import build_column_names
from covey.table.reading.notes import NoteCode, build_shared_note
from covey.table.reading.options import ReadOptions
from covey.table.reading.result import ReadResult
from covey.table.reading.stored import build_stored_result, narrow_to_integers
from covey.table.reading.value_labels import Variable, apply_value_labels
from covey.table.text import format_column

_PEAK_BYTES_PER_CELL = 48  # pyreadstat returns a Python object for each cell.


class _Format(NamedTuple):
    program: str
    function_name: str
    has_user_missing: bool


FORMATS = {
    "sav": _Format("SPSS", "read_sav", True),
    "por": _Format("SPSS", "read_por", False),
    "dta": _Format("Stata", "read_dta", True),
    "sas7bdat": _Format("SAS", "read_sas7bdat", True),
    "xpt": _Format("SAS", "read_xport", False),
}


def count_cells(file: Path | bytes, file_format: str, options: ReadOptions) -> int:
    """Return the cell count that the header of `file` states, or 0 if it has no row count."""
    _, metadata = _call_reader(file, file_format, options, metadataonly=True)
    limits.check_column_count(metadata.number_columns)
    return int(metadata.number_columns * (metadata.number_rows or 0))


def read_statistical_file(
    data: bytes, file_format: str, name: str, options: ReadOptions
) -> ReadResult:
    """Read `data` in one of `FORMATS`. The table has value labels, and `as_typed` the codes."""
    limits.check_read_memory(_PEAK_BYTES_PER_CELL * count_cells(data, file_format, options))
    cells, metadata = _call_reader(data, file_format, options)
    names = build_column_names(list(cells), options.names)[0] if options.names else list(cells)
    keeps_declared_missing = "" in (options.missing or ())
    stored_columns, variables, names_with_missing = [], [], []
    for stored_name, column_name in zip(list(cells), names, strict=True):
        has_tags = stored_name in metadata.missing_user_values
        stored, values = _convert_cells(column_name, cells.pop(stored_name), has_tags)
        ranges = [
            bounds
            for bounds in metadata.missing_ranges.get(stored_name, [])
            if not keeps_declared_missing and _is_comparable(bounds["lo"], values)
        ]
        if (is_missing := _mark_in_ranges(values, ranges)).any():
            values = values.set(is_missing, None)
            names_with_missing.append(column_name)
        value_labels = {
            code: label.strip()
            for code, label in metadata.variable_value_labels.get(stored_name, {}).items()
            if label.strip()
            and _is_comparable(code, values)  # Excludes Stata's .a to .z.
            and not any(bounds["lo"] <= code <= bounds["hi"] for bounds in ranges)
        }
        stored_columns.append(stored)
        variables.append(
            Variable(
                values,
                (metadata.column_names_to_labels.get(stored_name) or "").strip() or None,
                value_labels,
                metadata.variable_measure.get(stored_name, "unknown"),
            )
        )
    columns, declarations, notes = apply_value_labels(variables, options)
    if names_with_missing:
        prefix = "Took the codes that the file declares missing for missing values in"
        hint = " To keep them, set `missing` to ''."
        notes.append(build_shared_note(NoteCode.MISSING_VALUE, prefix, names_with_missing, hint))
    result = build_stored_result(pl.DataFrame(columns), name, options, has_header=True)
    return replace(
        result,
        notes=(*notes, *result.notes),
        _as_typed=pl.DataFrame(stored_columns).clone,
        declarations=declarations,
    )


def _call_reader(
    file: Path | bytes, file_format: str, options: ReadOptions, **arguments: bool
) -> tuple[dict[str, list[Any]], Any]:
    """Return pyreadstat's cells by column, and its metadata. Raise ReadError if it fails."""
    program, function_name, has_user_missing = FORMATS[file_format]
    keywords: dict[str, Any] = {"user_missing": True} if has_user_missing else {}
    if options.encoding and file_format != "por":
        keywords["encoding"] = codecs.lookup(options.encoding).name  # iconv lacks Python's aliases.
    try:
        return getattr(pyreadstat, function_name)(
            BytesIO(file) if isinstance(file, bytes) else file,
            output_format="dict",
            **keywords,
            **arguments,
        )
    except UnicodeDecodeError:
        raise ReadError(
            f"The text in the {program} file is not UTF-8. Set `encoding`, such as 'cp1252'.",
            option="encoding",
        ) from None
    except (
        pyreadstat.ReadstatError,
        pyreadstat.PyreadstatError,
        OverflowError,
        ValueError,
    ) as error:
        raise ReadError(f"The {program} file cannot be read ({format_cause(error)}).") from None


def _convert_cells(name: str, cells: list[Any], has_tags: bool) -> tuple[pl.Series, pl.Series]:
    """Return the stored values, and the values with null for blank text and tags such as .a."""
    if has_tags:
        tags = pl.Series([f".{cell}" if isinstance(cell, str) else None for cell in cells])
        cells = [None if isinstance(cell, str) else cell for cell in cells]
    values = pl.Series(name, cells, strict=False)
    if values.dtype == pl.String:
        return values, values.set(values == "", None)
    values = narrow_to_integers(values.cast(pl.Float64) if values.dtype == pl.Null else values)
    if has_tags:
        return tags.zip_with(tags.is_not_null(), format_column(values)).alias(name), values
    return values, values


def _is_comparable(code: Any, values: pl.Series) -> bool:
    """Whether `code` and `values` are both text, both numbers, or both dates or times."""
    if isinstance(code, str):
        return values.dtype == pl.String
    return (
        values.dtype.is_numeric() if isinstance(code, int | float) else values.dtype.is_temporal()
    )


def _mark_in_ranges(values: pl.Series, ranges: Sequence[Mapping[str, Any]]) -> pl.Series:
    """Return a mask of the `values` that lie in one of the inclusive `ranges`."""
    is_in_range = pl.repeat(False, len(values), eager=True)
    for bounds in ranges:
        is_in_range |= ((values >= bounds["lo"]) & (values <= bounds["hi"])).fill_null(False)
    return is_in_range
