"""Detection of additive columns: the sum of spending is meaningful, the sum of ages is not."""

import re

_WORD_PATTERN = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|%")
_NON_ADDITIVE_WORDS = frozenset(
    """% age average avg birth code concentration days density depth duration frac fraction grade
    height index lat latitude length level lon longitude max mean median min month months pct per
    percent percentage ph probability proportion rank rate rating ratio recency score share since
    speed temp temperature tenure width year years zip""".split()  # noqa: SIM905
)
_ADDITIVE_WORDS = frozenset(
    """amount amounts amt balance bookings calls charges claims clicks cost costs count counts
    deposits donations expenditure expenses income items minutes mnt monetary num orders payments
    population profit purchases qty quantity revenue salary sales sessions spend spending spent
    transactions turnover units views visits volume""".split()  # noqa: SIM905
)
# Without a keyword in its name, a column must be as dispersed as spending typically is.
_MIN_COEFFICIENT_OF_VARIATION = 1.0


def is_additive_column(name: str, minimum: float, mean: float, std: float) -> bool:
    """Return whether the column's sum is meaningful, by the words in `name` or its dispersion.

    A column that is constant, has a negative value or has a word such as "age" is never additive.
    """
    words = {word.lower() for word in _WORD_PATTERN.findall(name)}
    if not (minimum >= 0 and std > 0) or words & _NON_ADDITIVE_WORDS:
        return False
    return bool(words & _ADDITIVE_WORDS) or std >= _MIN_COEFFICIENT_OF_VARIATION * mean
