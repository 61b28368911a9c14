"""Compile-time dispatch of distance computations inside kernels, for any metric.

A source is a `DistanceProvider.source`. A calling kernel compiles once per source class.
"""

from covey.distance.cosine_missing import PairwiseCompleteCosine
from covey.distance.kernels import MetricPanels
from covey.distance.precomputed import PrecomputedMatrix
from covey.runtime.arrays import FloatArray
from covey.runtime.jit import kernel
from covey.runtime.static_dispatch import make_static_method_getter

type DistanceSource = MetricPanels | PairwiseCompleteCosine | PrecomputedMatrix

_get_fill_row, _get_fill_tile = (
    make_static_method_getter("fill_row"),
    make_static_method_getter("fill_tile"),
)
_get_copy_row = make_static_method_getter("copy_row")


@kernel(inner="inline")
def fill_row(
    rows: DistanceSource, row: int, others: DistanceSource, start: int, stop: int, out: FloatArray
) -> None:
    """Set `out[j - start]` to the distance from `row` to each row j of `others` in start:stop."""
    _get_fill_row(rows)(rows, row, others, start, stop, out)


@kernel(inner="inline")
def copy_row(source: DistanceSource, row: int, target: DistanceSource, target_row: int) -> None:
    """Copy `row` of `source` to `target_row` of `target`, which must come from `source.copy()`."""
    _get_copy_row(source)(source, row, target, target_row)


@kernel
def fill_tile(
    rows: DistanceSource,
    row_start: int,
    row_stop: int,
    others: DistanceSource,
    start: int,
    stop: int,
    out: FloatArray,
) -> None:
    """Set `out[i - row_start, j - start]` to the distance from row i to row j of `others`.

    `out` is C-ordered float64 and may be larger than the tile. Nothing else in it is written.
    """
    _get_fill_tile(rows)(rows, row_start, row_stop, others, start, stop, out)
