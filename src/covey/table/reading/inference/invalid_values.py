"""Decide whether cells that fail to parse become nulls, or make the column text."""

from dataclasses import dataclass
from typing import Any

import polars as pl

from covey._text import format_count, format_quoted_list, quote_text

_MAX_INVALID_FRACTION = 0.05  # Of a column's non-missing cells.
_MAX_CATEGORICAL_CARDINALITY = 10
_MAX_NULL_TOKEN_COUNT = 3
_MAX_RECORDED_TOKENS = 1_000


@dataclass(frozen=True)
class InvalidValueStats:
    """Counts of a column's valid and invalid cells. `+` merges consecutive partitions."""

    n_rows: int
    valid_count: int
    distinct_values: frozenset[Any]  # Truncated above `_MAX_CATEGORICAL_CARDINALITY`.
    invalid_count: int = 0
    invalid_tokens: tuple[str, ...] = ()  # The first distinct ones.
    first_invalid_row: int = 0

    def __add__(self, following: InvalidValueStats) -> InvalidValueStats:
        return InvalidValueStats(
            self.n_rows + following.n_rows,
            self.valid_count + following.valid_count,
            self.distinct_values
            if len(self.distinct_values) > _MAX_CATEGORICAL_CARDINALITY
            else self.distinct_values | following.distinct_values,
            self.invalid_count + following.invalid_count,
            tuple(dict.fromkeys(self.invalid_tokens + following.invalid_tokens))[
                :_MAX_RECORDED_TOKENS
            ],
            self.first_invalid_row
            if self.invalid_count
            else self.n_rows + following.first_invalid_row,
        )

    def should_coerce_to_null(self, dtype: pl.DataType) -> bool:
        """Return True to parse the column as `dtype` with nulls, or False to keep it as text."""
        invalid_fraction = self.invalid_count / (self.invalid_count + self.valid_count)
        if self.invalid_count <= 1:
            return True
        if len(self.distinct_values) <= _MAX_CATEGORICAL_CARDINALITY:
            return (
                invalid_fraction <= _MAX_INVALID_FRACTION / 5
            )  # In 0, 1, 2, "3+", the last is a category too.
        if any(map(str.isdigit, "".join(self.invalid_tokens))):
            are_codes = (
                dtype == pl.Int64 and len(self.invalid_tokens) > _MAX_CATEGORICAL_CARDINALITY
            )  # 536365 and C536379.
            return invalid_fraction <= _MAX_INVALID_FRACTION and not are_codes
        return (
            invalid_fraction <= _MAX_INVALID_FRACTION
            or len(self.invalid_tokens) <= _MAX_NULL_TOKEN_COUNT
        )

    def format_note(self, name: str, dtype: pl.DataType) -> str:
        """Return the note that lists the invalid tokens of column `name`, and the decision."""
        kind = "dates" if dtype.is_temporal() else "numbers"
        tokens = format_quoted_list(self.invalid_tokens, _MAX_NULL_TOKEN_COUNT)
        if len(self.invalid_tokens) == _MAX_RECORDED_TOKENS:
            quoted_tokens = map(quote_text, self.invalid_tokens[:_MAX_NULL_TOKEN_COUNT])
            tokens = f"{', '.join(quoted_tokens)} and many more"
        examples = f"{tokens}, first in row {self.first_invalid_row + 1:,}"
        if self.should_coerce_to_null(dtype):
            return (
                f"Took {format_count(self.invalid_count, 'cell')} among the {kind} in "
                f"{quote_text(name)} for missing: {examples}. To keep the column as it is, list "
                "it in `text`."
            )
        return (
            f"Kept {quote_text(name)} as text: beside {kind} it has {examples}. "
            "If those mean that there is no value, list them in `missing`."
        )


def count_invalid_values(cells: pl.Series, values: pl.Series) -> InvalidValueStats:
    """Count the non-null `cells` whose parsed `values` are null."""
    distinct_values = values.head(100).drop_nulls().unique()
    if len(distinct_values) <= _MAX_CATEGORICAL_CARDINALITY:
        distinct_values = values.drop_nulls().unique().head(_MAX_CATEGORICAL_CARDINALITY + 1)
    if values.count() == cells.count():
        return InvalidValueStats(len(values), values.count(), frozenset(distinct_values))
    invalid_rows = (values.is_null() & cells.is_not_null()).arg_true()
    tokens = cells.gather(invalid_rows).unique(maintain_order=True).head(_MAX_RECORDED_TOKENS)
    return InvalidValueStats(
        len(values),
        values.count(),
        frozenset(distinct_values),
        len(invalid_rows),
        tuple(tokens),
        invalid_rows[0],
    )
