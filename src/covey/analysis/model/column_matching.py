"""Reading of a new table with the fitted table's options, and matching of its columns."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
import polars as pl

from covey._text import format_count, format_list
from covey.analysis.inputs import add_input_suffix, is_path
from covey.analysis.model.legacy_values import convert_to_legacy_values
from covey.analysis.recoding import resolve_missing_values
from covey.table.dataframes import NamedColumns
from covey.table.reading import ReadResult
from covey.table.reading.expected_columns import ExpectedColumns, match_names
from covey.table.reading.notes import NoteCode, exclude_notes, redact_notes
from covey.table.recoding.rules import MissingRule, Recoding, SplitRule
from covey.table.schema import Kind, Schema, UnseenLevels
from covey.table.table import Table

_POSSIBLE_NUMBER_PATTERN = r"(?i)\d|^\s*(?:[+-]?inf(?:inity)?|true|false)?\s*$"


@dataclass(frozen=True)
class InputLayout:
    """The columns, read options and recoding rules of the fitted table."""

    columns: tuple[str, ...]  # all columns, including unused ones
    text: tuple[str, ...] = ()  # categorical or recoded columns that are always read as text
    missing: tuple[str, ...] | None = None
    date_format: str | None = None
    decimal: str | None = None  # A small batch may not determine how 1.234 is parsed.
    header: bool = True
    weight: str | None = None  # the column of row weights
    transpose: bool = False
    recoding: Recoding = Recoding()  # noqa: RUF009 (It is frozen.)

    @classmethod
    def from_source(
        cls, source: ReadResult, schema: Schema, weight: str | None, recoding: Recoding
    ) -> Self:
        """Record the columns and read options of `source`, and the rules that `schema` needs."""
        dtypes, options = source.table.schema, source.options
        categories = {column.name for column in schema.columns if column.kind != Kind.NUMERIC}
        text = tuple(
            name
            for name in recoding.get_input_names(schema.names)
            if (name in categories or name in recoding.converted_columns)
            and dtypes[name] in (pl.String, pl.Enum, pl.Categorical)
        )
        # An array that is scored later has no index, and is matched by its width.
        index_names = dtypes.names()[len(dtypes) - source.index_column_count :]
        unused_index = set(index_names).difference([weight], recoding.get_input_names(schema.names))
        return cls(
            tuple(name for name in dtypes if name not in unused_index),
            text,
            options.missing,
            options.date_format,
            source.decimal,
            source.has_header,
            weight,
            options.transpose,
            recoding.select_rules(schema.names),
        )

    def with_missing_values(self, missing: Mapping[Any, Any]) -> Self:
        """Return a copy that also masks the values in `missing`, by fitted column."""
        header = Table({name: np.zeros(1) for name in self.columns})
        rules = (
            MissingRule(name, values)
            for name, values in resolve_missing_values(header, missing).items()
            if values
        )
        return replace(self, recoding=Recoding((*rules, *self.recoding.rules)))


def read_with_layout(
    data: Any,
    read_options: Mapping[str, Any],
    layout: InputLayout,
    used_columns: Sequence[str],
    read: Callable[[Any, Mapping[str, Any]], ReadResult],
) -> ReadResult:
    """Call `read` on `data`, with the options in `layout` as defaults for `read_options`."""
    if isinstance(data, ReadResult):
        return read(data, read_options)
    if not is_path(data):
        return read(data, {"transpose": layout.transpose, **read_options})
    saved_options = {
        "missing": layout.missing,
        "date_format": layout.date_format,
        "usual_decimal": layout.decimal,
        "transpose": layout.transpose,
    }
    options = saved_options | {
        name: value for name, value in read_options.items() if value is not None
    }
    # Header detection is unreliable on a few rows, especially if all columns are text.
    is_headerless_text = not layout.header and len(layout.text) == len(used_columns)
    expected = ExpectedColumns(tuple(used_columns), layout.text, is_headerless_text)
    return read(data, options | {"expected_columns": expected})


def _match_renamed_inputs(
    available_names: Sequence[str], fitted_names: Sequence[str], expected_names: Sequence[str]
) -> dict[str, str]:
    """Match the input columns that covey's output renamed because a result column had the name."""
    if "cluster_name" not in available_names:
        return {}
    new_names = set(available_names).difference(fitted_names)
    return {
        name: add_input_suffix(name)
        for name in expected_names
        if add_input_suffix(name) in new_names
    }


def find_fitted_column(source: ReadResult, layout: InputLayout, name: str) -> str | None:
    """Return the column of `source` that corresponds to the fitted, unclustered column `name`."""
    columns = source.table.columns
    if not (source.has_header or source.options.names):
        return columns[layout.columns.index(name)] if len(columns) == len(layout.columns) else None
    other_names = set(layout.columns) - {name}
    matches = match_names([column for column in columns if column not in other_names], [name])
    return (matches | _match_renamed_inputs(columns, layout.columns, [name])).get(name)


def _is_text(values: Any) -> bool:
    return isinstance(values, pl.Series) and values.dtype == pl.String


def _unescape_levels(values: pl.Series, levels: Sequence[str]) -> pl.Series:
    """Strip the leading apostrophe of each escaped level, unless that form is also a level."""
    levels_by_escaped = {f"'{level}": level for level in levels}
    return values.replace(
        {key: levels_by_escaped[key] for key in levels_by_escaped.keys() - set(levels)}
    )


class ColumnMatch(NamedTuple):
    table: Table  # the model's columns, under the model's names
    missing_columns: tuple[str, ...]  # by their names in the fitted input
    notes: list[str]
    invalid_tokens: UnseenLevels  # non-numeric tokens in numeric columns, treated as missing values
    unseen_options: UnseenLevels  # answers in a list of options that the model has no column for


def match_columns(
    source: ReadResult, layout: InputLayout, schema: Schema, weight: str | None = None
) -> ColumnMatch:
    """Recode the columns of `schema` from `source`, by name or, without a header, by index.

    An absent column, or a non-numeric token in a numeric one, becomes missing. Raise ValueError if
    over half are absent or dates are ambiguous. Notes quote only these columns and `weight`.
    """
    recoding = layout.recoding.select_rules(schema.names)
    table, used_columns = source.table, recoding.get_input_names(schema.names)
    # An unused option of a question shows whether a row answered it.
    read_columns = list(dict.fromkeys([*used_columns, *recoding.columns]))
    notes = exclude_notes(source.notes, NoteCode.UNKNOWN_TEXT_COLUMN)
    if source.has_header or source.options.names:
        unused = set(layout.columns).difference(read_columns)
        matches = match_names([name for name in table.columns if name not in unused], read_columns)
        matches |= _match_renamed_inputs(table.columns, layout.columns, read_columns)
    elif table.width in (len(layout.columns), len(used_columns)):
        has_all_columns = table.width == len(layout.columns)
        matches = dict(
            zip(layout.columns if has_all_columns else used_columns, table.columns, strict=True)
        )
        notes.append(
            f"Took the columns in the order of the {'fitted' if has_all_columns else 'used'} ones."
        )
    else:
        raise ValueError(
            f"{source.name} has no header and {format_count(table.width, 'column')}, but the "
            f"fitted table had {len(layout.columns)}. Specify the column names with `names`."
        )
    missing_columns = tuple(name for name in used_columns if name not in matches)
    if 2 * len(missing_columns) > len(used_columns):
        raise ValueError(
            f"{source.name} lacks {len(missing_columns)} of the model's "
            f"{format_count(len(used_columns), 'column')}: "
            f"{format_list([*map(repr, missing_columns)])}. It has "
            f"{format_list([*map(repr, table.columns)])}."
        )
    dates = [name for name in used_columns if matches.get(name) in source.ambiguous_dates]
    if ambiguous_dates := [repr(name) for name in dates if name not in layout.text]:
        raise ValueError(
            f"Cannot distinguish day from month in {format_list(ambiguous_dates)}. Set "
            "`date_format`."
        )
    hidden_columns = set(table.columns) - {weight, *map(matches.get, used_columns)}
    notes = list(redact_notes(notes, hidden_columns))
    all_missing = np.full(table.height, np.nan)
    columns: dict[str, Any] = {
        name: table.get_column(matches[name]) if name in matches else all_missing
        for name in read_columns
    }
    unseen_options = {
        rule.column: counts
        for rule in recoding.rules
        if isinstance(rule, SplitRule)
        and (counts := rule.count_other_options(pl.Series(columns[rule.column])))
    }
    invalid_tokens = _recode_columns(columns, recoding, schema)
    columns |= dict.fromkeys(recoding.get_output_names(missing_columns), all_missing)
    columns = {name: columns[name] for name in schema.names}
    for column in schema.columns:
        if recoding.get_input_name(column.name) in recoding.converted_columns:
            continue
        values = columns[column.name]
        if column.name in matches:
            values = columns[column.name] = convert_to_legacy_values(values, column, source)
        if column.levels and _is_text(values) and values.str.starts_with("'").any():
            columns[column.name] = _unescape_levels(values, column.levels)
    # The reader nulls invalid tokens in a numeric column, but a small batch is inferred as text.
    for name in (
        candidate.name
        for candidate in schema.columns
        if candidate.kind == Kind.NUMERIC and candidate.name in matches
    ):
        values = columns[name]
        if (
            values.dtype == pl.String
            and (is_invalid := ~values.str.contains(_POSSIBLE_NUMBER_PATTERN)).any()
        ):
            invalid_tokens[name] = dict(Counter(values.filter(is_invalid)))
            columns[name] = values.set(is_invalid.fill_null(False), None)
    return ColumnMatch(
        Table(NamedColumns(columns, True)), missing_columns, notes, invalid_tokens, unseen_options
    )


def _recode_columns(columns: dict[str, Any], recoding: Recoding, schema: Schema) -> UnseenLevels:
    """Add the recoded columns to `columns`. Return the text that a numeric one made missing."""
    inputs = {name: pl.Series(columns[name]) for name in recoding.columns}
    columns |= recoding.apply_to_columns(inputs)
    invalid_tokens = {}
    for column in schema.columns:
        values = inputs.get(column.name)
        if values is not None and column.kind == Kind.NUMERIC and _is_text(values):
            tokens = values.filter(columns[column.name].is_null()).drop_nulls()
            if len(tokens):
                invalid_tokens[column.name] = dict(Counter(tokens))
    return invalid_tokens
