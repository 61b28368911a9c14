"""The definition of one row of the benchmark table."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any


class IncorrectResultError(Exception):
    """covey's result failed the workload's correctness check."""


def require(condition, message):
    if not condition:
        raise IncorrectResultError(message)


@dataclass(frozen=True)
class TimedResult:
    """The return value of an implementation that times itself, as R does to exclude start-up."""

    seconds: float
    result: Any


@dataclass(frozen=True)
class Workload:
    """One task, implemented with covey and with each peer library.

    A peer imports its library when it is called, so that an ImportError marks it as missing.
    """

    name: str
    make_input: Callable[[str], Any]  # takes a key of `data.DISTRIBUTIONS`
    run_covey: Callable[[Any], Any]
    # Takes (input, covey's result, peer results by name) and describes their agreement.
    # Raises IncorrectResultError, through `require`, if they disagree.
    check: Callable[[Any, Any, Mapping[str, Any]], str]
    peers: Mapping[str, Callable[[Any], Any]] = field(default_factory=dict)
    target: float | None = None  # the fastest peer's time divided by covey's
    memory_limit: float | None = None  # peak bytes of a process that runs covey once
