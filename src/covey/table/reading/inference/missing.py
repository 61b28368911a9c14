"""Replace missing-value tokens with null."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Self

import polars as pl

from covey.table.reading.inference.patterns import LITERAL_MISSING_TOKENS, MISSING_TOKENS


@dataclass(frozen=True)
class MissingTokens:
    """Lowercase missing-value tokens for text columns, and for numbers, dates and booleans."""

    text_tokens: frozenset[str]
    literal_tokens: frozenset[str]
    numeric_codes: dict[float, str]  # -99 also matches -99.0.

    @classmethod
    def from_option(cls, tokens: tuple[str, ...] | None) -> Self:
        """Add `tokens` to the defaults. If empty or with "", they replace the text defaults."""
        user_tokens = frozenset(token.strip().lower() for token in tokens or ())
        replaces_defaults = tokens is not None and (not user_tokens or "" in user_tokens)
        codes = {}
        for token in sorted(user_tokens):
            with suppress(ValueError):
                codes[float(token)] = token
        return cls(
            user_tokens if replaces_defaults else user_tokens | MISSING_TOKENS,
            user_tokens | LITERAL_MISSING_TOKENS,
            codes,
        )

    def mask_tokens(
        self, cells: pl.Series, *, in_literal_column: bool
    ) -> tuple[pl.Series, list[str]]:
        """Return `cells` with null for each token, and the matched tokens in their raw case.

        `in_literal_column` selects `literal_tokens` instead of `text_tokens`.
        """
        tokens = self.literal_tokens if in_literal_column else self.text_tokens
        max_length = max((len(token.encode()) for token in tokens), default=0)
        candidates = cells.filter(cells.str.len_bytes() <= max_length).unique()
        matched_tokens = (
            candidates.filter(candidates.str.to_lowercase().is_in(list(tokens))).sort().to_list()
        )
        return (
            cells.set(cells.is_in(matched_tokens), None) if matched_tokens else cells
        ), matched_tokens

    def mask_codes(self, values: pl.Series) -> tuple[pl.Series, list[str]]:
        """Return `values` with null for each of `numeric_codes`, and the matched tokens."""
        matched_tokens = []
        for code, token in self.numeric_codes.items():
            if values.dtype.is_numeric() and (is_code := values.cast(pl.Float64) == code).any():
                values = values.set(is_code, None)
                matched_tokens.append(token)
        return values, matched_tokens
