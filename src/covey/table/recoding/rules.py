"""Frozen recoding rules. Each output value depends on its own row alone."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cached_property

import polars as pl

from covey.table.column import ColumnValues
from covey.table.dataframes import NamedColumns
from covey.table.levels import find_level_codes
from covey.table.partitioned import PartitionedTable
from covey.table.questions import OPTION_LEVELS
from covey.table.recoding.cells import normalize_cells, parse_marked_numbers
from covey.table.table import Table

UNCHECKED_TOKENS = (
    *("0", "0.0", "false", "no", "n", "unchecked", "not selected", "off"),
    *("-99", "-99.0"),  # Qualtrics' "seen but unanswered"
)

type Columns = Mapping[str, pl.Series]


@dataclass(frozen=True)
class _SingleColumnRule:
    column: str

    @property
    def columns(self) -> tuple[str, ...]:
        return (self.column,)


@dataclass(frozen=True)
class MissingRule(_SingleColumnRule):
    """Replaces `values` with null. Text matches in any case, and 99 also matches 99.0."""

    values: tuple[str, ...]

    def apply(self, columns: Columns) -> Columns:
        values = columns[self.column]
        if isinstance(values.dtype, pl.Enum):
            levels = pl.Series(values.dtype.categories, dtype=pl.String)
            remaining = pl.Enum(levels.filter(~self._match(levels)))
            return {self.column: values.cast(pl.String).cast(remaining, strict=False)}
        is_missing = self._match(values)
        masked = pl.select(pl.when(~pl.lit(is_missing)).then(pl.lit(values))).to_series()
        return {self.column: masked}

    def _match(self, values: pl.Series) -> pl.Series:
        tokens = normalize_cells(pl.Series(self.values, dtype=pl.String)).drop_nulls()
        codes = tokens.cast(pl.Float64, strict=False).drop_nulls()
        if values.dtype.is_numeric():
            # A float32 code such as 99.9 equals only its float32 rounding.
            dtype = values.dtype if values.dtype.is_float() else pl.Float64
            return values.cast(dtype).is_in(codes.cast(dtype).to_list()).fill_null(False)
        text = normalize_cells(values)
        is_token = text.str.to_lowercase().is_in(tokens.str.to_lowercase().to_list())
        is_code = text.cast(pl.Float64, strict=False).is_in(codes.to_list())
        return (is_token | is_code).fill_null(False)


@dataclass(frozen=True)
class NumberRule(_SingleColumnRule):
    """Parses text with censoring signs, flags and `unit`. Any other text becomes null."""

    decimal: str = "."
    unit: str = ""
    labels: tuple[tuple[str, float], ...] = ()  # lowercase cells and their values

    def apply(self, columns: Columns) -> Columns:
        values = columns[self.column]
        if values.dtype.is_numeric():
            return {self.column: values}
        text = normalize_cells(values)
        numbers = parse_marked_numbers(text, self.decimal, self.unit)
        if self.labels:
            labeled = text.str.to_lowercase().replace_strict(
                dict(self.labels), default=None, return_dtype=pl.Float64
            )
            numbers = labeled.fill_null(numbers)
        return {self.column: numbers}


@dataclass(frozen=True)
class OrderRule(_SingleColumnRule):
    """Makes a column an Enum of `levels`. Other values follow them, to be reported as unseen."""

    levels: tuple[str, ...]

    def apply(self, columns: Columns) -> Columns:
        text = normalize_cells(columns[self.column])
        names = text.drop_nulls().unique().sort().to_list()
        spellings = {
            name: name if code is None else self.levels[code]
            for name, code in zip(names, find_level_codes(names, self.levels), strict=True)
        }
        dtype = pl.Enum(list(dict.fromkeys([*self.levels, *spellings.values()])))
        return {self.column: text.replace(spellings).cast(dtype)}


@dataclass(frozen=True)
class CheckboxRule:
    """Makes each of `columns` no or yes. With `can_skip`, a row that is blank in all is null."""

    columns: tuple[str, ...]
    can_skip: bool

    def apply(self, columns: Columns) -> Columns:
        texts = {name: normalize_cells(columns[name]) for name in self.columns}
        is_filled = (pl.lit(text.is_not_null()) for text in texts.values())
        is_answered = pl.any_horizontal(is_filled) if self.can_skip else pl.lit(True)
        return {
            name: _to_option_levels(~text.str.to_lowercase().is_in(UNCHECKED_TOKENS), is_answered)
            for name, text in texts.items()
        }


@dataclass(frozen=True)
class SplitRule(_SingleColumnRule):
    """Replaces a column of lists such as `R;SQL` with a no or yes column for each option."""

    separator: str
    options: tuple[tuple[str, str], ...]  # each output column's name, and its option

    def apply(self, columns: Columns) -> Columns:
        text = normalize_cells(columns[self.column])
        selections = split_options(text.str.to_lowercase(), self.separator)
        is_answered = pl.lit(text.is_not_null())
        return {
            name: _to_option_levels(selections.list.contains(option.lower()), is_answered)
            for name, option in self.options
        }

    def count_other_options(self, values: pl.Series) -> dict[str, int]:
        """Return the number of rows of `values` that select each answer outside `options`."""
        known = ["", *(option.lower() for _, option in self.options)]
        selections = split_options(normalize_cells(values).drop_nulls(), self.separator)
        answers = selections.list.unique().explode().drop_nulls()
        others = answers.filter(~answers.str.to_lowercase().is_in(known))
        return dict(others.alias("answer").value_counts().sort("answer").iter_rows())


type Rule = MissingRule | NumberRule | OrderRule | CheckboxRule | SplitRule


def split_options(text: pl.Series, separator: str) -> pl.Series:
    """Split each cell of `text` at `separator`, except in parentheses, and strip list syntax."""
    parts = text.str.extract_all(rf"(?:\([^()]*\)|[^{re.escape(separator)}])+")
    return parts.list.eval(pl.element().str.strip_chars(" []{}'\""))


def _to_option_levels(is_selected: pl.Series, is_answered: pl.Expr) -> pl.Series:
    """Return one of `OPTION_LEVELS` for each row, or null where `is_answered` is false."""
    levels = pl.Series(OPTION_LEVELS).gather(is_selected.fill_null(False).cast(pl.UInt32))
    return pl.select(pl.when(is_answered).then(pl.lit(levels))).to_series()


@dataclass(frozen=True)
class Recoding:
    """Rules that apply in order. A column without a rule is unchanged."""

    rules: tuple[Rule, ...] = ()

    @cached_property
    def columns(self) -> tuple[str, ...]:
        """The input columns that the rules read."""
        return tuple(dict.fromkeys(name for rule in self.rules for name in rule.columns))

    @cached_property
    def converted_columns(self) -> frozenset[str]:
        """The input columns that a rule reinterprets, beyond masking missing values."""
        rules = (rule for rule in self.rules if not isinstance(rule, MissingRule))
        return frozenset(name for rule in rules for name in rule.columns)

    @cached_property
    def _option_columns(self) -> dict[str, list[str]]:
        return {
            rule.column: [name for name, _ in rule.options]
            for rule in self.rules
            if isinstance(rule, SplitRule)
        }

    @cached_property
    def _input_names(self) -> dict[str, str]:
        return {name: column for column, names in self._option_columns.items() for name in names}

    def get_input_name(self, output_name: str) -> str:
        return self._input_names.get(output_name, output_name)

    def get_input_names(self, output_names: Collection[str]) -> list[str]:
        return list(dict.fromkeys(map(self.get_input_name, output_names)))

    def get_output_names(self, input_names: Collection[str]) -> list[str]:
        return [
            name for column in input_names for name in self._option_columns.get(column, [column])
        ]

    def select_rules(self, output_names: Collection[str]) -> Recoding:
        """Return the rules on which the columns `output_names` depend."""
        inputs = set(self.get_input_names(output_names))
        return Recoding(tuple(rule for rule in self.rules if not inputs.isdisjoint(rule.columns)))

    def apply_to_columns(self, columns: Columns) -> dict[str, pl.Series]:
        """Return the recoded form of `columns`, which must include `self.columns`."""
        recoded = dict(columns)
        for rule in self.rules:
            recoded |= rule.apply(recoded)
        return {name: recoded[name].alias(name) for name in self.get_output_names(columns)}

    def apply[SomeTable: (Table, PartitionedTable)](self, table: SomeTable) -> SomeTable:
        """Return the recoded `table`, with its weights and its other columns' statistics."""
        if not self.rules:
            return table
        names = self.get_output_names(table.names)
        if isinstance(table, PartitionedTable):
            return table.map_partitions(self.apply, names)
        inputs = {name: pl.Series(table.column_values[name].values) for name in self.columns}
        columns = table.column_values | {
            name: ColumnValues(name, values, table.start)
            for name, values in self.apply_to_columns(inputs).items()
        }
        named_columns = NamedColumns({name: columns[name].values for name in names}, True)
        recoded = Table(named_columns, table.start)
        recoded.column_values = {name: columns[name] for name in names}
        return recoded.with_weights(table.weights)
