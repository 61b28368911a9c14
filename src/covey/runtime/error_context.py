"""Map row indices of a subset to those of the user's table, for error messages."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import SupportsInt

from covey.runtime.arrays import IntArray

_row_mappings: ContextVar[tuple[IntArray, ...]] = ContextVar(
    "row_mappings", default=()
)  # innermost first


@contextmanager
def map_row_numbers(row_indices: IntArray | None) -> Iterator[None]:
    """In this context and thread, report row i as `row_indices[i]`. None adds no mapping."""
    token = _row_mappings.set(
        _row_mappings.get() if row_indices is None else (row_indices, *_row_mappings.get())
    )
    try:
        yield
    finally:
        _row_mappings.reset(token)


def get_original_row_number(row: SupportsInt) -> int:
    """Return the index of `row` in the user's table, applying all active mappings."""
    for row_indices in _row_mappings.get():
        row = row_indices[int(row)]
    return int(row)


class RowIndexMixin:
    """Marks an error or a warning whose message has the zero-based index of an input row."""


class InvalidRowError(RowIndexMixin, ValueError):
    """An input row has an invalid value. The message has its zero-based index."""
