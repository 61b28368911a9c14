"""Swap the rows and columns of a table that was read."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache

import polars as pl

from covey._text import format_count, format_quoted_list, quote_text
from covey.table.reading import limits
from covey.table.reading.errors import ReadError
from covey.table.reading.inference.columns import ColumnTypeInferrer
from covey.table.reading.inference.missing import MissingTokens
from covey.table.reading.inference.parsing import strip_cells
from covey.table.reading.layout.names import ROW_NAME_COLUMN, build_column_names
from covey.table.reading.notes import NoteCode, exclude_notes
from covey.table.reading.options import ReadOptions
from covey.table.reading.orientation import MatrixColumns, split_matrix_columns
from covey.table.reading.result import ReadResult
from covey.table.text import format_column


def transpose_source(source: ReadResult, options: ReadOptions) -> ReadResult:
    """Return `source` with one row for each of its value columns, whose types are inferred again.

    The `text` and `expected_columns` of `options` refer to the columns of the result.
    """
    if source.table.height > limits.MAX_COLUMNS:
        raise ReadError(
            f"With `transpose`, the table would have {source.table.height:,} columns, and the "
            f"limit is {limits.MAX_COLUMNS:,}. Remove some of its rows."
        )
    columns, raw_table = split_matrix_columns(source), source.as_typed()
    if not columns.values:
        raise ReadError("With `transpose`, the table would have no rows.")
    leading = _build_leading_columns(source, columns)
    all_names, name_notes = build_column_names(
        [*leading, *_get_feature_names(raw_table, columns.names)], None
    )
    names = all_names[len(leading) :]
    leading_columns = [
        pl.Series(name, cells, pl.String)
        for name, cells in zip(all_names, leading.values(), strict=False)
    ]
    parsed_columns = [source.table.get_column(name) for name in columns.values]
    raw_columns = [raw_table.get_column(name) for name in columns.values]
    # Columns of one numeric dtype need no text to preserve their values.
    is_text = len({column.dtype for column in raw_columns}) > 1 or not (
        raw_columns[0].dtype.is_numeric()
    )
    if is_text:
        raw_columns = list(map(format_column, raw_columns))

    @cache
    def get_raw_table() -> pl.DataFrame:
        return pl.DataFrame([*leading_columns, *_transpose(raw_columns, names)])

    numbers, has_text = _convert_to_numbers(parsed_columns, raw_columns, options)
    features = _transpose(numbers, names).to_dict()
    text_names = options.find_text_columns(names)
    inferrer = ColumnTypeInferrer(
        replace(options, usual_decimal=source.decimal or options.usual_decimal),
        ",",
        lambda _, row: f"Column {quote_text(columns.values[row])}",
    )
    unparsed = [
        format_column(get_raw_table().get_column(name)).alias(name)
        for name, is_unparsed in zip(names, has_text, strict=True)
        if is_unparsed or name in text_names
    ]
    features |= {
        parsed.values.name: parsed.values
        for parsed in inferrer.parse_columns(unparsed, {}, text_names)
    }
    # These notes describe columns that are now rows.
    source_notes = exclude_notes(source.notes, NoteCode.UNPARSED_CELLS)
    source_notes = exclude_notes(source_notes, NoteCode.ROW_NAMES)
    return ReadResult(
        pl.DataFrame([*leading_columns, *features.values()]),
        source.name,
        (*source_notes, _format_note(columns), *name_notes, *inferrer.format_notes()),
        get_raw_table,
        has_header=bool(columns.names),
        row_names=all_names[0] if source.has_header else None,
        ambiguous_dates=tuple(inferrer.ambiguous_dates),
        path=source.path,
        options=options,
        decimal=source.decimal,
        is_parsed_from_text=is_text,
        needs_bom=source.needs_bom,
    )


def _build_leading_columns(
    source: ReadResult, columns: MatrixColumns
) -> dict[str, Sequence[str | None]]:
    """Return the header rows as columns: the names, and any second row such as the groups."""
    if not source.has_header:
        return {}
    leading: dict[str, Sequence[str | None]] = {ROW_NAME_COLUMN: columns.values}
    labels = source.column_labels
    if source.is_parsed_from_text and not labels.keys().isdisjoint(columns.values):
        heading = next((labels[name] for name in columns.names if name in labels), "label")
        leading.setdefault(heading, [labels.get(name) for name in columns.values])
    return leading


def _get_feature_names(raw_table: pl.DataFrame, name_columns: Sequence[str]) -> list[str]:
    """Return the cells of `name_columns` in each row, joined, or else numbered names."""
    if not name_columns:
        return [f"column_{index + 1}" for index in range(raw_table.height)]
    cells = [format_column(raw_table.get_column(name)) for name in name_columns]
    return [" / ".join(filter(None, parts)) for parts in zip(*cells, strict=True)]


def _transpose(columns: Sequence[pl.Series], names: Sequence[str]) -> pl.DataFrame:
    frame = pl.DataFrame({str(index): column for index, column in enumerate(columns)})
    return frame.transpose(column_names=names)


def _convert_to_numbers(
    parsed_columns: Sequence[pl.Series], raw_columns: Sequence[pl.Series], options: ReadOptions
) -> tuple[list[pl.Series], pl.Series]:
    """Return the columns as numbers of one dtype, and a mask of the rows that hold anything else.

    Only those rows need type inference, which would be slow for thousands of genes.
    """
    missing = MissingTokens.from_option(options.missing)
    dtype = pl.Int64 if all(column.dtype == pl.Int64 for column in parsed_columns) else pl.Float64
    numbers, has_text = [], pl.repeat(False, len(parsed_columns[0]), eager=True)
    for column, raw_column in zip(parsed_columns, raw_columns, strict=True):
        if not column.dtype.is_numeric():
            column = pl.repeat(None, len(column), dtype=dtype, eager=True)
        numbers.append(column.cast(dtype))
        if column.has_nulls() and raw_column.dtype == pl.String:
            cells, _ = missing.mask_tokens(strip_cells(raw_column), in_literal_column=True)
            has_text |= column.is_null() & cells.is_not_null()
    return numbers, has_text


def _format_note(columns: MatrixColumns) -> str:
    note = f"Took {format_count(len(columns.values), 'column')} for the rows, as `transpose` asks."
    if columns.names and columns.names != [ROW_NAME_COLUMN]:
        note += f" The new columns are named by {format_quoted_list(columns.names)}."
    if columns.annotations:
        note += f" Left out {format_quoted_list(columns.annotations)}, as not samples."
    return note
