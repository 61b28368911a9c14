"""Row-by-row tile computation, for distance sources that gain nothing from blocking rows."""

from typing import Any

from covey.runtime.arrays import FloatArray
from covey.runtime.jit import kernel
from covey.runtime.static_dispatch import make_static_method_getter

_get_fill_row = make_static_method_getter("fill_row")


@kernel(inner=True)
def fill_tile_by_rows(
    rows: Any, row_start: int, row_stop: int, others: Any, start: int, stop: int, out: FloatArray
) -> None:
    """Set `out[i - row_start, j - start]` to the distance from row i to row j of `others`."""
    for row in range(row_start, row_stop):
        _get_fill_row(rows)(rows, row, others, start, stop, out[row - row_start])
