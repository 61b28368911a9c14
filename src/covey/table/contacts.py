"""Detection of email addresses and phone numbers."""

import re

import numpy as np
import polars as pl

from covey.table.column_stats import MAX_USABLE_LEVELS, ColumnStats
from covey.table.identifiers import split_name
from covey.table.levels import NUMBER

# These formats are distinctive, so one match anywhere in a value is enough.
_EMAIL = r"[\w.%+'-]@(?:[\w-]+\.)+\p{L}{2,}"
_INTERNATIONAL_PHONE = r"(?:^|[^\w.+-])\(?\+ ?[1-9](?:[ ()./-]{0,2}[0-9]){7,14}(?:$|[^0-9])"
_NORTH_AMERICAN_PHONE = (
    r"(?:^|[^\w.-])(?:(?:00)?1[ .-])?"
    r"(?:\([0-9]{3}\) ?[0-9]{3}[ .-]?"
    r"|[0-9]{3}-[0-9]{3}-|[0-9]{3}\.[0-9]{3}\.|[0-9]{3} [0-9]{3}[ -])"
    r"[0-9]{4}(?:$|[^0-9-])"
)
# Codes can have these formats too, so most values of the column must match.
_NATIONAL_PHONE = r"^\(?00?[1-9](?:[ ()./-]{0,3}[0-9]){8,12}$"
_DIGIT_GROUPS = r"(?i)^[+(]*[0-9](?:[ ()./-]{{0,3}}[0-9]){{{},14}}(?: ?(?:x|ext\.?) ?[0-9]+)?$"

_CONTACT_CHARACTER = re.compile("[@0-9]")
_PHONE_WORD = re.compile(r"\w*phone|tele?fon[eo]?|tel|fax|msisdn|whatsapp|celular")
# These also end the names of quantities, such as revenue_mobile, so they require more digits.
_AMBIGUOUS_PHONE_WORD = re.compile(r"mobile?|mob|cell|contact|handy|gsm|ph")
# Products, whose columns hold sales or counts.
_DEVICE_NAME = re.compile(r"\b(?:i|smart|head|ear|micro) ?phone$")
_NAME_SUFFIX = re.compile(r"(?: ?(?:number|nummer|num)| (?:no|nr|home|work|office))+$")
_MIN_DIGITS, _MIN_DIGITS_IF_AMBIGUOUS, _MAX_DIGITS = 7, 9, 15


def mark_contacts(values: pl.Series) -> pl.Series:
    """Return whether each string contains an email address or a distinctive phone number."""
    is_decimal = values.str.contains(f"^(?:{NUMBER.pattern})$") & values.str.contains(r"\.")
    pattern = "|".join((_EMAIL, _INTERNATIONAL_PHONE, _NORTH_AMERICAN_PHONE))
    return (values.str.contains(pattern) & ~is_decimal).fill_null(False)


def has_contacts(stats: ColumnStats) -> bool:
    """Return whether a column holds email addresses or phone numbers.

    Every level of a category is checked, because the model would store each. A column with too
    many levels is checked on `stats.sample`.
    """
    min_digits = _get_min_phone_digits(stats.name)
    if stats.is_number:
        if min_digits is None or not stats.is_integer:
            return False
        numbers = np.asarray(stats.sample)
        is_phone = (numbers >= 10 ** (min_digits - 1)) & (numbers < 10**_MAX_DIGITS)
        return bool(2 * np.count_nonzero(is_phone) > len(numbers))
    levels = stats.count_values(MAX_USABLE_LEVELS)
    if levels is not None and not _CONTACT_CHARACTER.search("".join(levels)):
        return False  # Most categories end here, which avoids polars' overhead on a wide table.
    values = pl.Series(stats.sample if levels is None else list(levels), dtype=pl.String)
    if mark_contacts(values).any():
        return True
    pattern = _NATIONAL_PHONE if min_digits is None else _DIGIT_GROUPS.format(min_digits - 1)
    return 2 * values.str.strip_chars().str.contains(pattern).sum() >= max(len(values), 1)


def _get_min_phone_digits(name: str) -> int | None:
    """Return the digits that a phone number needs, or None if the name does not suggest one."""
    if _DEVICE_NAME.search(words := " ".join(split_name(name))):
        return None
    last_word = _NAME_SUFFIX.sub("", words).rpartition(" ")[2]
    if _PHONE_WORD.fullmatch(last_word):
        return _MIN_DIGITS
    return _MIN_DIGITS_IF_AMBIGUOUS if _AMBIGUOUS_PHONE_WORD.fullmatch(last_word) else None
