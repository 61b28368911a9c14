"""Format user text and numbers for Plotly. All escaping happens here."""

import re
import textwrap
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

# Plotly reads tags and entities in any text, TeX between dollars, and %{...} in templates.
_ENTITIES = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;", "$": "&#36;", "{": "&#123;"})
_INVISIBLE_BITS = str.maketrans("01", "\N{ZERO WIDTH SPACE}\N{ZERO WIDTH NON-JOINER}")
_MAX_TEXT_LENGTH = 120


def escape_text(value: Any, max_length: int = _MAX_TEXT_LENGTH) -> str:
    """Return `value` as one escaped line, truncated with an ellipsis to `max_length`."""
    return _truncate_text(value, max_length).translate(_ENTITIES)


def wrap_text(value: Any, width: int, max_lines: int = 2) -> str:
    """Return `value` escaped, and wrapped to at most `max_lines` lines of `width` characters."""
    text = _truncate_text(value, width * max_lines)
    # A word too long for a line breaks after an underscore or a slash, if it has one.
    text = re.sub(rf"(?<!\S)(?=\S{{{width + 1}}})(\S{{0,{width - 1}}}[_/])", r"\1 ", text)
    lines = textwrap.wrap(text, width)
    if len(lines) > max_lines:
        lines[max_lines - 1 :] = [_truncate_text(text[text.rindex(lines[max_lines - 1]) :], width)]
    return "<br>".join(line.translate(_ENTITIES) for line in lines)


def _truncate_text(value: Any, max_length: int) -> str:
    """Return `value` with collapsed whitespace, cut to `max_length` with an ellipsis.

    The ellipsis is inside the text, or at its end if `max_length` is below 12. Nothing is escaped.
    """
    text = " ".join(str(value).split())
    if len(text) <= max_length:
        return text
    if max_length < 12:
        return f"{text[: max_length - 1].rstrip()}…"
    suffix_length = max_length // 3  # Long names often differ only at the end.
    return f"{text[: max_length - suffix_length - 1].rstrip()}…{text[-suffix_length:].lstrip()}"


def strip_common_prefix(names: Sequence[Any], max_length: int) -> list[str]:
    """Strip the leading words common to all names over `max_length`, such as survey items."""
    texts = [str(name) for name in names]
    long_texts = [text for text in texts if len(text) > max_length]
    # A prefix of both min and max is common to all. It must end a word and leave a remainder.
    prefix_match = len(set(long_texts)) > 1 and re.match(
        r"(.{8,}[ _]).+\0\1.", f"{min(long_texts)}\0{max(long_texts)}"
    )
    if (
        not prefix_match or max(map(len, long_texts)) - len(prefix_match[1]) <= max_length // 3
    ):  # Truncation keeps this.
        return texts
    return [
        f"…{text[len(prefix_match[1]) :]}" if len(text) > max_length else text for text in texts
    ]


def make_unique_categories(texts: Iterable[str]) -> list[str]:
    """Append zero-width suffixes: an axis merges equal names, and reads "2" as position 2."""
    counts: Counter[str] = Counter()
    padded = []
    for text in texts:
        padded.append(text + f"{counts[text]:b}".translate(_INVISIBLE_BITS))
        counts[text] += 1
    return padded


def get_size_label(weights: object) -> str:
    """Return the hover label for a row count or, if `weights` is not None, a sum of weights."""
    return "Rows" if weights is None else "Weight"


def format_compact_number(value: float, digits: int = 3) -> str:
    """Format a number for a tick label, as in 250k."""
    rounded = float(f"{value:.{digits}g}")  # The suffix must suit 999,999 once it is rounded up.
    for size, suffix in ((1e15, ""), (1e12, "T"), (1e9, "B"), (1e6, "M"), (1e3, "k")):
        if suffix and abs(value) >= 1e4 and size <= abs(rounded) < size * 1e3:
            return f"{rounded / size:g}{suffix}"
    return f"{value:.0f}" if 100 <= abs(value) < 1e4 and digits <= 3 else f"{value:.{digits}g}"
