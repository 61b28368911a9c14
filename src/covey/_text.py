"""Format names, lists, counts and numbers for messages and reports."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import SupportsFloat

_MAX_QUOTED_LENGTH = 40
_OPTION_IN_BACKTICKS = re.compile(
    "`(separator|decimal|header|names|sheet|missing|encoding|date_format|text|memory|scheduler"
    "|transpose)`"
)


def format_list(items: Sequence[str], max_items: int = 6) -> str:
    """Join `items` as "a, b and c". Two or more items beyond `max_items` become "n more"."""
    displayed = (
        [*items]
        if len(items) <= max_items + 1
        else [*items[:max_items], f"{len(items) - max_items:,} more"]
    )
    return " and ".join(filter(None, [", ".join(displayed[:-1]), *displayed[-1:]]))


def quote_text(text: str) -> str:
    """Return `text` quoted and truncated, on one line, with control characters escaped."""
    return repr(text if len(text) <= _MAX_QUOTED_LENGTH else text[: _MAX_QUOTED_LENGTH - 3] + "...")


def format_quoted_list(texts: Sequence[str], max_items: int = 5) -> str:
    """Quote and truncate each of `texts`, and join them with `format_list`."""
    return format_list([*map(quote_text, texts)], max_items)


def deduplicate_names(names: Sequence[str], pattern: str = "{} ({})") -> list[str]:
    """Number each repeated name from 2 using `pattern`, skipping names that already exist."""
    used_names, counts, unique_names = set(names), Counter[str](), []
    for name in names:
        counts[name] += 1
        if counts[name] > 1:
            while pattern.format(name, counts[name]) in used_names:
                counts[name] += 1
            name = pattern.format(name, counts[name])
            used_names.add(name)
        unique_names.append(name)
    return unique_names


def format_count(count: float, noun: str = "row", plural: str | None = None) -> str:
    """Format `count` with its noun, as in "3 rows". A weighted count can be fractional."""
    count_text = f"{count:,.0f}" if count >= 100 else format_number(count)
    return f"{count_text} {noun if count == 1 else plural or noun + 's'}"


def format_percent(fraction: SupportsFloat, *, short: bool = False) -> str:
    """Format `fraction` as a percentage, never rounded to 0% or 100%. `short` uses no words."""
    fraction = float(fraction)
    if 0 < fraction < 0.001:
        return "~0%" if short else "under 0.1%"
    if 0.999 < fraction < 1 - 1e-9:
        return "~100%" if short else "over 99.9%"
    return (
        f"{fraction:.1%}"
        if 0 < fraction < 0.0095 or 0.995 <= fraction <= 0.999
        else f"{fraction:.0%}"
    )


def format_number(value: float, digits: int = 3) -> str:
    """Round to `digits` significant digits, keeping the integer part. A year has no comma."""
    if 10 ** (digits - 1) <= abs(value) < 1e15:
        return f"{value:.0f}" if abs(value) < 10_000 else f"{value:,.0f}"
    return f"{value + 0.0:.{digits}g}"


def format_cli_flags(message: str) -> str:
    """Respell an error or a note for the command line: `date_format` becomes --date-format."""
    return _OPTION_IN_BACKTICKS.sub(lambda match: "--" + match[1].replace("_", "-"), message)
