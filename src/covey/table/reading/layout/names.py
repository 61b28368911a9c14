"""Normalize and deduplicate the column names of a header."""

import re
import unicodedata
from collections.abc import Sequence

from covey._text import deduplicate_names, format_count, format_quoted_list
from covey.table.reading.errors import ReadError

ROW_NAME_COLUMN = "row_name"
# What pandas and readr name an index that they read as a column, and pandas' name in Parquet.
_INDEX_NAME = re.compile(r"Unnamed: 0(?:\.[0-9]+)*|\.\.\.1|__index_level_0__")


def is_index_name(name: str) -> bool:
    """Return whether `name` is empty, or generated for an index, such as "Unnamed: 0"."""
    return not name or bool(_INDEX_NAME.fullmatch(name))


def build_column_names(
    header: Sequence[str], user_names: Sequence[str] | None
) -> tuple[list[str], list[str]]:
    """Return `user_names`, or else a unique name per cell of `header`, and notes on renames."""
    if user_names is not None:
        if len(user_names) != len(header):
            raise ReadError(
                f"The table has {format_count(len(header), 'column')}, but `names` has "
                f"{len(user_names):,}.",
                option="names",
            )
        return list(user_names), []
    normalized_names = [
        _normalize_name(cell) or f"column_{index + 1}" for index, cell in enumerate(header)
    ]
    names = deduplicate_names(normalized_names, "{}_{}")
    renamed = [
        name
        for name, normalized_name in zip(names, normalized_names, strict=True)
        if name != normalized_name
    ]
    return names, [
        f"Renamed repeats in the header to {format_quoted_list(renamed)}."
    ] if renamed else []


def _normalize_name(cell: str) -> str:
    """Return `cell` stripped and in NFC, with no byte-order marks and single spaces only."""
    return unicodedata.normalize("NFC", " ".join(cell.replace("\ufeff", "").split()))
