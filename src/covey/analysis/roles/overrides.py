"""The options that make an excluded column a feature."""

from covey.table.column_selection import Reason, Role
from covey.table.column_stats import ColumnStats
from covey.table.identifiers import find_non_numeric_tokens

USE_OR_KIND = "--use, --kind"


def find_override_option(role: Role, stats: ColumnStats, *, is_ambiguous_date: bool) -> str:
    """Return the options that override `role.reason`, or "" if the column can never be used."""
    if role.reason == Reason.IGNORED:
        return "--use, --ignore"
    if is_ambiguous_date:
        return "--date-format with --use"
    if role.reason == Reason.NUMBERS_AS_TEXT and find_non_numeric_tokens(stats):
        return "--missing"
    return USE_OR_KIND if role.is_usable else ""
