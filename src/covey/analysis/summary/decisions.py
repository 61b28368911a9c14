"""The record of one analysis setting, with the option that overrides it."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Decision:
    topic: str
    text: str
    option: str  # the flag that overrides it
