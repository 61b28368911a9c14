"""Patterns for missing values and literals: numbers, dates and booleans.

The patterns are valid in both `re` and polars.
"""

import re
from string import ascii_lowercase

# Lowercase. The first set applies to every column. The second can contain a real category ("None"
# as a car's make), so it applies only to columns of numbers, dates and booleans.
MISSING_TOKENS = frozenset(
    {"na", "n/a", "n.a.", "#n/a", "<na>", "?", "nan", "null", "\\n", "#null!"}
    | {"#div/0!", "#value!", "#ref!", "#name?", "#num!", "#error!", "#spill!", "#calc!"}
)
LITERAL_MISSING_TOKENS = MISSING_TOKENS | frozenset(
    {"-", "--", "---", "\u2013", "\u2014", ".", "..", "...", "*", "-nan", "nat", "n.a", "n.d."}
    | {"none", "nil", "missing", "unknown"}
    | {f".{letter}" for letter in ascii_lowercase}  # Stata's and SAS's extended missing values.
)

CURRENCY_PATTERN = (
    r"(?:(?:US|AU|CA|NZ|HK|[RACS])?\$|[¢£¥\u20a0-\u20c0฿円元]"
    r"|USD|EUR|GBP|CHF|JPY|CNY|INR|CAD|AUD|SEK|NOK|DKK|PLN|CZK|BRL|kr\.?|Rs\.?|zł|Kč|Ft)"
)
_EXPONENT = r"(?:[eE][+-]?[0-9]+)?"
# Western or Indian digit grouping with a decimal point; point grouping with a decimal comma.
DECIMAL_POINT_PATTERN = (
    r"(?:(?:[0-9]+|[1-9][0-9]{0,2}(?:[, '][0-9]{3})+|[1-9][0-9]?(?:,[0-9]{2})+,[0-9]{3})"
    rf"(?:\.[0-9]*)?|\.[0-9]+){_EXPONENT}"
)
DECIMAL_COMMA_PATTERN = (
    rf"(?:(?:[0-9]+|[1-9][0-9]{{0,2}}(?:[. '][0-9]{{3}})+)(?:,[0-9]+)?|,[0-9]+){_EXPONENT}"
)
AMBIGUOUS_NUMBER_PATTERN = r"[1-9][0-9]{0,2}[.,][0-9]{3}"  # 1.234 may be a decimal, or 1234.

MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
MONTH_PATTERN = (
    "(?:jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?"
    "|sep(?:t|tember)?|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?)"
)
_DATE_COMPONENT = rf"(?:[0-9]{{1,4}}|{MONTH_PATTERN})"
_DATE_SEPARATOR = r"(?:st|nd|rd|th)?(?:[-/. ]|[.,] )"
DATE_PATTERN = (
    rf"(?i)^(?P<first>{_DATE_COMPONENT})(?P<gap>{_DATE_SEPARATOR})(?P<second>{_DATE_COMPONENT}){_DATE_SEPARATOR}(?P<third>[0-9]{{1,4}})"
    r"(?:(?:T|,? +)(?P<hour>[0-9]{1,2}):(?P<minute>[0-9]{2})"
    r"(?::(?P<seconds>[0-9]{2}(?:\.[0-9]+)?))? ?(?P<half>[ap]m)?"
    r" ?(?:Z|UTC|GMT)?(?:(?P<zone>[+-][0-9]{1,2}?)(?::?(?P<zone_minutes>[0-9]{2}))?)?)?$"
)

_NUMBER_AFFIX = rf"(?:[-+\u2212()% ]|{CURRENCY_PATTERN})"
_NUMBER = re.compile(
    rf"{_NUMBER_AFFIX}{{0,4}}(?:{DECIMAL_POINT_PATTERN}|{DECIMAL_COMMA_PATTERN}){_NUMBER_AFFIX}{{0,4}}|(?i:[+-]?inf)"
)
_DATE = re.compile(DATE_PATTERN)
_MAX_LITERAL_LENGTH = 400  # Enough for any float written out in full.


def classify_literal(cell: str) -> str | None:
    """Classify a stripped `cell` as "number", "date" or "boolean", or return None for text."""
    if len(cell) > _MAX_LITERAL_LENGTH:
        return None
    cell = cell.replace("\xa0", " ").replace("\u202f", " ")
    if _NUMBER.fullmatch(cell):
        return "number"
    if _DATE.match(cell):
        return "date"
    return "boolean" if cell.lower() in ("true", "false") else None


def is_literal(cell: str) -> bool:
    """Return whether the stripped `cell` is a number, a date or a boolean."""
    return classify_literal(cell) is not None


def is_missing(cell: str) -> bool:
    """Return whether `cell` is empty or, ignoring case, one of `LITERAL_MISSING_TOKENS`."""
    return not cell or cell.lower() in LITERAL_MISSING_TOKENS
