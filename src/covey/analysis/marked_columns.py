"""Restoration of numeric columns in which the reader took a few marked cells for missing."""

from collections.abc import Collection, Set
from dataclasses import replace
from functools import partial
from operator import attrgetter

import polars as pl

from covey._text import quote_text
from covey.analysis.column_selection import ColumnSettings
from covey.analysis.recoding import resolve_recoding_settings
from covey.analysis.streaming_inputs import StreamedInput
from covey.table.partitioned import PartitionedTable
from covey.table.reading import ReadResult
from covey.table.reading.inference.missing import MissingTokens
from covey.table.reading.inference.parsing import normalize_text
from covey.table.reading.notes import Note, NoteCode, exclude_notes, omit_columns
from covey.table.recoding.inference import infer_text_rules
from covey.table.recoding.rules import OrderRule, Recoding
from covey.table.table import Table


def restore_marked_columns[SomeSource: ReadResult](
    source: SomeSource, column_settings: ColumnSettings
) -> SomeSource:
    """Return `source` with text in each numeric column that has cells such as `<0.01` or `3 p`."""
    if len(exclude_notes(source.notes, NoteCode.UNPARSED_CELLS)) == len(source.notes):
        return source
    settings = resolve_recoding_settings(source, Table(source.table), column_settings)
    notations, skipped = source.notations, {*settings.ignored, *settings.fixed}
    candidates = [
        column.name
        for column in source.table
        if column.dtype.is_numeric()
        and column.name not in skipped
        and (column.has_nulls() if notations is None else notations[column.name].has_unparsed_cells)
    ]
    if not candidates:
        return source
    # A word such as "refused" is already missing, and so is no reason to restore its column.
    trial_settings = replace(settings, needs_marks=True, missing={})
    trial = _replace_with_text(source, candidates)
    table = (
        PartitionedTable(trial.partitions.map(attrgetter("table")), trial.table.columns)
        if isinstance(trial, StreamedInput)
        else Table(trial.table)
    )
    marked = Recoding(
        tuple(infer_text_rules(table, candidates, trial_settings).rules)
    ).converted_columns
    return _replace_with_text(source, marked) if marked else source


def drop_outdated_notes(notes: Collection[str], recoding: Recoding) -> tuple[str, ...]:
    """Return `notes` without the claims that cells are missing to which `recoding` gives values."""
    ordered = [rule for rule in recoding.rules if isinstance(rule, OrderRule)]

    def find_restored_columns(note: Note) -> Set[str]:
        if note.code is NoteCode.MISSING_VALUE:  # "None" may be the lowest level.
            return {rule.column for rule in ordered if quote_text(rule.levels[0]) in note}
        return recoding.converted_columns if note.code is NoteCode.UNPARSED_CELLS else set()

    updated = (
        omit_columns(note, find_restored_columns(note)) if isinstance(note, Note) else note
        for note in notes
    )
    return tuple(filter(None, updated))


def _replace_with_text[SomeSource: ReadResult](
    source: SomeSource, names: Collection[str]
) -> SomeSource:
    """Return `source`, and each of its partitions, with the columns `names` as text."""
    cells, tokens = source.as_typed(), MissingTokens.from_option(source.options.missing)
    columns = [
        normalize_text(cells.get_column(column.name), tokens)[0] if column.name in names else column
        for column in source.table
    ]
    restored = replace(source, table=pl.DataFrame(columns))
    if isinstance(restored, StreamedInput):
        partitions = restored.partitions.map(partial(_replace_with_text, names=names))
        return replace(restored, partitions=partitions)
    return restored
