"""Validation of scalar parameters.

scikit-learn's `check_scalar` accepts True and NaN, and its type errors omit the value.
"""

from collections.abc import Collection
from numbers import Integral, Real
from typing import Any

import numpy as np


def check_count(name: str, value: Any, minimum: int = 1) -> int:
    """Return `value` as an int. Raise ValueError unless it is an integer of at least `minimum`."""
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < minimum:
        raise ValueError(f"{name}={value!r}, but it must be an integer of at least {minimum}.")
    return int(value)


def check_number(name: str, value: Any, minimum: float = 0.0, maximum: float = np.inf) -> float:
    """Return `value` as a float. Raise ValueError unless it is from `minimum` to `maximum`."""
    if (
        isinstance(value, bool)
        or not isinstance(value, Real)
        or not minimum <= float(value) <= maximum
    ):
        limits = (
            f"of at least {minimum:g}" if maximum == np.inf else f"from {minimum:g} to {maximum:g}"
        )
        raise ValueError(f"{name}={value!r}, but it must be a number {limits}.")
    return float(value)


def check_choice(name: str, value: Any, choices: Collection[Any]) -> Any:
    """Return `value`. Raise ValueError unless it is a scalar in `choices`."""
    if not np.isscalar(value) or value not in choices:
        raise ValueError(
            f"{name}={value!r}, but it must be one of {', '.join(map(repr, choices))}."
        )
    return value


def get_rng(random_state: Any) -> np.random.Generator:
    """Return a Generator for `random_state`: a seed, None, a Generator or a RandomState."""
    try:
        return np.random.default_rng(random_state)
    except TypeError, ValueError:
        raise ValueError(
            f"random_state={random_state!r}, but it must be an integer of at least 0, a NumPy "
            "generator or None."
        ) from None
