"""Reduction of row distances to cluster costs, for average, complete and weighted linkage."""

from functools import partial
from typing import NamedTuple

import numpy as np

from covey.distance.dispatch import fill_tile
from covey.distance.kernels import MetricPanels
from covey.distance.precomputed import get_condensed_offset
from covey.hierarchy.agglomerative.lance_williams import COMPLETE
from covey.neighbors.brute_metric import allocate_tile
from covey.runtime.arrays import FloatArray, IntArray
from covey.runtime.jit import kernel
from covey.runtime.simd.vector import LANES
from covey.runtime.threads import parallel_map

_ELEMENTS_PER_CALL = 1 << 29
_MIN_ROWS_PER_TASK, _MAX_ROWS_PER_TASK = 32, 128


class LabeledPanels(NamedTuple):
    """Packed rows with their cluster labels."""

    source: MetricPanels
    labels: IntArray
    row_fractions: FloatArray  # each row's weight in its cluster's mean


@kernel(inner="inline")
def accumulate_distance(method: int, total: float, distance: float, fraction: float) -> float:
    """Return the maximum for complete linkage, and otherwise `total + distance * fraction`."""
    if method == COMPLETE:
        return distance if distance > total else total
    return total + distance * fraction


def compute_condensed_costs(rows: LabeledPanels, method: int) -> FloatArray:
    """Return the condensed matrix of cluster costs. The labels must ascend from 0."""
    clusters = np.arange(rows.labels[-1] + 1)
    out = np.zeros(len(clusters) * (len(clusters) - 1) // 2)
    cluster_stops = np.searchsorted(rows.labels, clusters, side="right")
    reduce_linkage_distances(
        rows, rows, cluster_stops, method, get_condensed_offset(len(clusters), clusters), out
    )
    return out


def reduce_linkage_distances(
    rows: LabeledPanels,
    others: LabeledPanels,
    n_skipped: IntArray,
    method: int,
    offsets: IntArray,
    out: FloatArray,
) -> None:
    """Write the cost from cluster i of `rows` to cluster j of `others` at `out[offsets[i] + j]`.

    Those elements must start at zero. The labels of `rows` must ascend from 0. Cluster i skips the
    first `n_skipped[i]` rows of `others`.
    """
    n_rows, n_others = len(rows.labels), len(others.labels)
    height = min(max(n_rows // 16, _MIN_ROWS_PER_TASK), _MAX_ROWS_PER_TASK)
    # A cluster stays in one task, so `others` is split into ranges to bound the time per call.
    boundaries = np.unique(np.searchsorted(rows.labels, [*rows.labels[::height], len(offsets)]))
    tasks = sorted(
        zip(boundaries.tolist(), boundaries[1:].tolist(), strict=False),
        key=lambda task: task[0] - task[1],
    )
    elements_per_other = (tasks[0][1] - tasks[0][0]) * (rows.source.packed_values.shape[1] + 8)
    width = (_ELEMENTS_PER_CALL // elements_per_other // LANES + 1) * LANES

    def reduce_task(task: tuple[int, int], start: int, stop: int) -> None:
        _reduce_row_range(
            rows, *task, others, start, stop, n_skipped, method, offsets, allocate_tile(), out
        )

    for column_start in range(0, n_others, width):
        parallel_map(
            partial(reduce_task, start=column_start, stop=min(column_start + width, n_others)),
            tasks,
        )


@kernel
def _reduce_row_range(
    rows: LabeledPanels,
    row_start: int,
    row_stop: int,
    others: LabeledPanels,
    start: int,
    stop: int,
    n_skipped: IntArray,
    method: int,
    offsets: IntArray,
    tile: FloatArray,
    out: FloatArray,
) -> None:
    """Accumulate into `out` the distances from rows row_start:row_stop to others start:stop."""
    (height, width), (source, labels, row_fractions) = tile.shape, rows
    for column_start in range(
        max(start, n_skipped[labels[row_start]] // LANES * LANES), stop, width
    ):
        column_stop = min(column_start + width, stop)
        for tile_start in range(row_start, row_stop, height):
            tile_stop = min(tile_start + height, row_stop)
            fill_tile(source, tile_start, tile_stop, others.source, column_start, column_stop, tile)
            row = tile_start
            while row < tile_stop:
                # Reduce a cluster's rows with SIMD first, so that only one row is scattered.
                cluster, totals, fraction = labels[row], tile[row - tile_start], row_fractions[row]
                for column in range(column_stop - column_start):
                    totals[column] = accumulate_distance(method, 0.0, totals[column], fraction)
                row += 1
                while row < tile_stop and labels[row] == cluster:
                    row_distances, fraction = tile[row - tile_start], row_fractions[row]
                    for column in range(column_stop - column_start):
                        totals[column] = accumulate_distance(
                            method, totals[column], row_distances[column], fraction
                        )
                    row += 1
                offset = offsets[cluster]
                for other in range(
                    np.uintp(max(column_start, n_skipped[cluster])), np.uintp(column_stop)
                ):
                    index = np.uintp(offset + others.labels[other])
                    total = totals[other - np.uintp(column_start)]
                    out[index] = accumulate_distance(
                        method, out[index], total, others.row_fractions[other]
                    )
