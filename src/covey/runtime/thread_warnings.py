"""Warnings that internal refits can suppress on the current thread only.

`warnings.catch_warnings` changes process-wide filters, and two threads that use it concurrently can
leave them changed permanently.
"""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_suppressed_categories: ContextVar[tuple[type[Warning], ...]] = ContextVar("ignored", default=())


def emit_warning(message: str, category: type[Warning], stacklevel: int) -> None:
    """Issue a warning, unless `suppress_warning` is active for exactly this `category`."""
    if category not in _suppressed_categories.get():
        warnings.warn(message, category, stacklevel + 1)


@contextmanager
def suppress_warning(category: type[Warning]) -> Iterator[None]:
    """Make `emit_warning` skip `category` in this context. Other warnings are unaffected."""
    token = _suppressed_categories.set((*_suppressed_categories.get(), category))
    try:
        yield
    finally:
        _suppressed_categories.reset(token)
