"""Cophenetic distances: the height of the lowest common ancestor of each pair of rows."""

from typing import NamedTuple

import numpy as np

from covey.distance.base import TILE_HEIGHT, DistanceProvider
from covey.distance.precomputed import get_condensed_offset
from covey.hierarchy.tree.layout import TreeLayout
from covey.runtime.arrays import FloatArray, IntArray
from covey.runtime.jit import kernel
from covey.runtime.memory import require_memory
from covey.runtime.slices import split_by_length
from covey.runtime.threads import parallel_map

_PAIRS_PER_TASK = 1 << 20


class _LeafSequence(NamedTuple):
    """The leaves in order, with the one merge that separates each adjacent pair.

    The lowest common ancestor of two leaves is the latest merge between their positions.
    """

    positions: IntArray  # of each row
    merge_before: IntArray  # the merge between each position and the previous one
    heights: FloatArray  # of each merge

    @classmethod
    def from_layout(cls, layout: TreeLayout, heights: FloatArray) -> _LeafSequence:
        n_rows = len(layout.order)
        merge_before = np.zeros(n_rows, np.int64)
        merge_before[layout.split_positions] = np.arange(n_rows - 1)
        return cls(layout.starts[:n_rows], merge_before, heights.copy())


def compute_cophenetic_distances(layout: TreeLayout, heights: FloatArray) -> FloatArray:
    """Return the condensed matrix of cophenetic distances."""
    n_rows = len(layout.order)
    n_pairs = n_rows * (n_rows - 1) // 2
    require_memory(
        8 * n_pairs,
        f"The cophenetic matrix of {n_rows:,} rows",
        "Tree.cophenetic_correlation needs no matrix.",
    )
    out, leaves = np.empty(n_pairs), _LeafSequence.from_layout(layout, heights)

    def fill_row_range(row_range: tuple[int, int]) -> None:
        rows = row_range[0] + leaves.positions[slice(*row_range)].argsort()
        _fill_condensed_rows(leaves, rows, np.empty(n_rows), out)

    parallel_map(fill_row_range, _split_row_ranges(n_rows))
    return out


def compute_cophenetic_correlation(
    layout: TreeLayout, heights: FloatArray, distances: DistanceProvider
) -> float:
    """Return Pearson's correlation of `distances` with the cophenetic distances, in tiles."""
    n_rows = len(layout.order)
    n_pairs = n_rows * (n_rows - 1) // 2
    if n_pairs < 2 or heights.min() == heights.max():
        return np.nan
    # Both variables are shifted by a typical value, so that their sums of squares do not cancel.
    left, right = layout.counts[layout.children].T
    pair_counts = left * right
    centered_heights = (heights - pair_counts / n_pairs @ heights) / heights.max()
    leaves, first_row_distances = (
        _LeafSequence.from_layout(layout, centered_heights),
        np.empty((1, n_rows - 1)),
    )
    distances.fill_distances(0, 1, 1, n_rows, first_row_distances)
    first_row_distances.sort()
    origin, scale = (
        first_row_distances[0, (n_rows - 1) // 2],
        1 / max(first_row_distances[0, -1] or 1.0, 1e-300),
    )

    def sum_row_range(row_range: tuple[int, int]) -> list[tuple[float, float, float]]:
        tile, heights_by_position, sums = np.empty((TILE_HEIGHT, n_rows)), np.empty(n_rows), []
        for row_start in range(*row_range, TILE_HEIGHT):
            row_stop = min(row_start + TILE_HEIGHT, row_range[1])
            distances.fill_distances(row_start, row_stop, row_start, n_rows, tile)
            sums.append(
                _sum_pairs(
                    leaves,
                    row_start,
                    tile[: row_stop - row_start],
                    origin,
                    scale,
                    heights_by_position,
                )
            )
        return sums

    total, sum_of_squares, sum_of_products = np.concatenate(
        distances.map_tasks(sum_row_range, _split_row_ranges(n_rows))
    ).sum(axis=0)
    if np.isnan(total):
        distances.require_comparable()
    scatter_product = (sum_of_squares - total**2 / n_pairs) * (pair_counts @ centered_heights**2)
    return (
        min(max(float(sum_of_products / scatter_product**0.5), -1.0), 1.0)
        if scatter_product > 0
        else np.nan
    )


def _split_row_ranges(n_rows: int) -> list[tuple[int, int]]:
    """Return the (start, stop) row range of each task, of about _PAIRS_PER_TASK pairs."""
    height = _PAIRS_PER_TASK // n_rows // 4 * 4 + 4
    return [(rows.start, rows.stop) for rows in split_by_length(n_rows, height)]


@kernel(inner=True)
def _fill_heights_from_leaf(
    leaves: _LeafSequence, leaf_position: int, last_merge: int, heights_by_position: FloatArray
) -> None:
    """Write the cophenetic distance from `leaf_position` to each leaf joined by `last_merge`."""
    _, merge_before, heights = leaves
    latest_merge = 0
    for position in range(leaf_position + 1, len(heights_by_position)):
        latest_merge = max(latest_merge, merge_before[np.uintp(position)])
        if latest_merge > last_merge:
            break
        heights_by_position[np.uintp(position)] = heights[np.uintp(latest_merge)]
    latest_merge = 0
    for position in range(leaf_position, 0, -1):
        latest_merge = max(latest_merge, merge_before[np.uintp(position)])
        if latest_merge > last_merge:
            break
        heights_by_position[np.uintp(position - 1)] = heights[np.uintp(latest_merge)]


@kernel
def _fill_condensed_rows(
    leaves: _LeafSequence, rows: IntArray, heights_by_position: FloatArray, out: FloatArray
) -> None:
    """Write `rows`, which must be in leaf order, of the condensed matrix `out`."""
    positions, n_rows = leaves.positions, len(heights_by_position)
    for index, row in enumerate(rows):
        # Outside the subtree shared with the previous row, both rows have the same heights.
        last_merge = 0 if index else n_rows
        for position in range(positions[rows[max(index - 1, 0)]] + 1, positions[row] + 1):
            last_merge = max(last_merge, leaves.merge_before[np.uintp(position)])
        _fill_heights_from_leaf(leaves, positions[row], last_merge, heights_by_position)
        offset = get_condensed_offset(n_rows, row)
        for other in range(row + 1, n_rows):
            out[np.uintp(offset + other)] = heights_by_position[
                np.uintp(positions[np.uintp(other)])
            ]


@kernel(reassociate=True)
def _sum_pairs(
    leaves: _LeafSequence,
    row_start: int,
    tile: FloatArray,
    origin: float,
    scale: float,
    heights_by_position: FloatArray,
) -> tuple[float, float, float]:
    """Sum scaled distances, their squares and their products with the heights.

    The tile's rows and columns both start at `row_start`. Only pairs above its diagonal count.
    """
    positions = leaves.positions[row_start:]
    total = sum_of_squares = sum_of_products = 0.0
    for row in range(len(tile)):
        _fill_heights_from_leaf(
            leaves, positions[row], len(heights_by_position), heights_by_position
        )
        for other in range(np.uintp(row + 1), np.uintp(len(positions))):
            distance = (tile[row, other] - origin) * scale
            total += distance
            sum_of_squares += distance * distance
            sum_of_products += distance * heights_by_position[np.uintp(positions[other])]
    return total, sum_of_squares, sum_of_products
