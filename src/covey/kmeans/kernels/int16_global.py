"""Nearest-center search on globally quantized rows, for labels that rounding cannot affect.

A center's score is |c|^2 / 2 - x.c. A key is a score with the label in its lowest bits.
`ambiguous_label` has all of those bits set, so it is also their mask.
"""

import numpy as np

from covey.kmeans.kernels.int16_global_quantize import (
    INT16_BATCH_ROWS,
    INT16_TILE_ROWS,
    OUT_OF_RANGE,
    QuantizedTiles,
    quantize_centers,
)
from covey.runtime.arrays import CACHE_LINE_BYTES, FloatArray, IntArray
from covey.runtime.jit import kernel
from covey.runtime.simd.int16 import add_pair_products, count_int16_pairs
from covey.runtime.simd.permute import append_lanes
from covey.runtime.simd.vector import (
    LANES,
    Vector,
    convert,
    count_trailing_zeros,
    get_lane_indices,
    load,
    maximum,
    minimum,
    pack_mask,
    prefetch,
    prefetch_byte,
    splat,
    store,
    where,
)

_ROUNDING_ERROR = 0.502  # per coordinate, including float32 rounding
_FLOAT_ERROR = 1024  # of a difference of scores after conversion to float32
_PREFETCH_TILES = 4
_TopTwoKeys = tuple[Vector, Vector]  # the lowest and second lowest key
_TileKeys = tuple[Vector, Vector, Vector, Vector]
_ScoreMargin = tuple[float, float]  # the factor on a row's distance, and a constant


def allocate_center_terms(n_centers: int, n_columns: int) -> IntArray:
    """Return the buffer that `assign_quantized_rows` fills with the int16 centers."""
    return np.empty(n_centers * (count_int16_pairs(n_columns) + 2) + LANES, np.int32)


@kernel(inner="inline")
def _update_top_two(
    top_two: _TopTwoKeys, score: Vector, label: Vector, score_mask: Vector
) -> _TopTwoKeys:
    """Return each lane's two lowest keys, after adding `score` with `label` in its low bits."""
    key, (best, second) = score & score_mask | label, top_two
    return minimum(best, key), minimum(maximum(key, best), second)


@kernel(inner="inline")
def _find_tile_top_two(
    tiles: IntArray,
    start: int,
    n_pairs: int,
    terms: IntArray,
    n_centers: int,
    ambiguous_label: int,
) -> tuple[_TopTwoKeys, ...]:
    """Return the two lowest keys of each row of the tile at `tiles[start]`."""
    score_mask, max_key = splat(np.int32(~ambiguous_label)), splat(np.int32(2**31 - 1))
    a = b = c = d = (max_key, max_key)
    for center in range(n_centers):
        term, offset = center * (n_pairs + 2), start
        score_a = score_b = score_c = score_d = splat(terms[np.uint64(term)])
        while True:
            term += 1
            pair = splat(terms[np.uint64(term)])
            score_a = add_pair_products(load(tiles, offset), pair, score_a)
            score_b = add_pair_products(load(tiles, offset + LANES), pair, score_b)
            score_c = add_pair_products(load(tiles, offset + 2 * LANES), pair, score_c)
            score_d = add_pair_products(load(tiles, offset + 3 * LANES), pair, score_d)
            offset += INT16_TILE_ROWS
            if offset >= start + n_pairs * INT16_TILE_ROWS:
                break
        label = splat(terms[np.uint64(term + 1)])
        a, b = (
            _update_top_two(a, score_a, label, score_mask),
            _update_top_two(b, score_b, label, score_mask),
        )
        c, d = (
            _update_top_two(c, score_c, label, score_mask),
            _update_top_two(d, score_d, label, score_mask),
        )
    return a, b, c, d


@kernel(inner="inline")
def _compute_squared_norms(tiles: IntArray, start: int, stop: int) -> tuple[Vector, ...]:
    """Return the squared norms of the rows of the tile `tiles[start:stop]`."""
    a = b = c = d = splat(np.int32(0))
    offset = start
    while offset < stop:
        w, x = load(tiles, offset), load(tiles, offset + LANES)
        y, z = load(tiles, offset + 2 * LANES), load(tiles, offset + 3 * LANES)
        a, b = add_pair_products(w, w, a), add_pair_products(x, x, b)
        c, d = add_pair_products(y, y, c), add_pair_products(z, z, d)
        offset += INT16_TILE_ROWS
    return a, b, c, d


@kernel(inner="inline")
def _mask_by_row_margin(top_two: _TopTwoKeys, squared_norm: Vector, margin: _ScoreMargin) -> Vector:
    """Return the best key where it is below the second by more than `margin`, and -1 elsewhere."""
    best, second = convert(top_two[0], np.float32), convert(top_two[1], np.float32)
    squared_distance = maximum(
        best + best + convert(squared_norm, np.float32), splat(np.float32(0))
    )
    score_difference = second - best - splat(np.float32(margin[1]))
    is_unambiguous = score_difference * abs(score_difference) > squared_distance * splat(
        np.float32(margin[0] ** 2)
    )
    return where(is_unambiguous, top_two[0], splat(np.int32(-1)))


@kernel(inner="inline")
def _store_tile_labels(
    tiles: IntArray,
    start: int,
    keys: _TileKeys,
    ambiguous_label: int,
    old_labels: IntArray,
    new_labels: IntArray,
) -> bool:
    """Write a tile's `new_labels`, some ambiguous. Return whether any differs from `old_labels`."""
    label_mask, differences = splat(np.int32(ambiguous_label)), splat(np.int32(0))
    for offset in range(0, INT16_TILE_ROWS, LANES):
        is_inside = load(tiles, start + offset) != splat(np.int32(OUT_OF_RANGE))
        label_vector = where(is_inside, keys[0] & label_mask, label_mask)
        store(new_labels, offset, label_vector)
        differences |= label_vector ^ load(old_labels, offset)
        prefetch(old_labels, offset + _PREFETCH_TILES * INT16_TILE_ROWS)
        keys = keys[1], keys[2], keys[3], keys[0]
    return pack_mask(differences != splat(np.int32(0))) != 0


@kernel(inner="inline")
def _append_changed_rows(
    changed_tiles: int,
    batch_start: int,
    new_labels: IntArray,
    labels: IntArray,
    changed_rows: IntArray,
    count: int,
) -> int:
    """Append a batch's rows with a new label to `changed_rows`, and return the new `count`.

    `changed_tiles` has one bit per tile.
    """
    while changed_tiles:
        first, changed_tiles = (
            count_trailing_zeros(changed_tiles) * INT16_TILE_ROWS,
            changed_tiles & (changed_tiles - 1),
        )
        for offset in range(first, first + INT16_TILE_ROWS, LANES):
            is_changed = load(new_labels, offset) != load(labels, batch_start + offset)
            rows = get_lane_indices() + splat(np.int32(batch_start + offset))
            count = append_lanes(changed_rows, count, rows, is_changed)
    return count


@kernel
def assign_quantized_rows(
    values: FloatArray,
    centers: FloatArray,
    quantized: QuantizedTiles,
    terms: IntArray,
    labels: IntArray,
    moved_rows: IntArray,
    old_labels: IntArray,
    ambiguous_rows: IntArray,
) -> tuple[int, int]:
    """Update `labels` of the unambiguous rows, and return (n_moved, n_ambiguous).

    Also writes `moved_rows`, their `old_labels`, and `ambiguous_rows`. These four arrays each need
    one tile of padding. `terms` is scratch.
    """
    (origin, scale, tiles), (n_rows, n_columns) = quantized, values.shape
    n_pairs, ambiguous_label = (n_columns + 1) // 2, 1
    while ambiguous_label < len(centers):
        ambiguous_label = 2 * ambiguous_label + 1
    quantize_centers(centers, origin, scale, ambiguous_label, terms)
    # Scores are halved squared distances, so a distance margin of 4 h is 4 h distance + 8 h^2.
    four_h, score_error = (
        4 * _ROUNDING_ERROR * np.sqrt(n_columns),
        2 * (ambiguous_label + 1) + _FLOAT_ERROR,
    )
    margin = four_h, four_h * (four_h / 2 + np.sqrt(2 * score_error)) + score_error
    n_moved = n_ambiguous = 0
    for batch in range(-(-n_rows // INT16_BATCH_ROWS)):
        # Appending rows in this loop would make each tile's loads depend on the previous tile.
        new_labels, batch_start, changed_tiles = old_labels[n_moved:], batch * INT16_BATCH_ROWS, 0
        for lane in range(min(-(-n_rows // INT16_TILE_ROWS) - batch * LANES, LANES)):
            first = batch_start + lane * INT16_TILE_ROWS
            start = first * n_pairs
            for byte_offset in range(0, 4 * INT16_TILE_ROWS * n_pairs, CACHE_LINE_BYTES):
                prefetch_byte(
                    tiles, 4 * (start + _PREFETCH_TILES * INT16_TILE_ROWS * n_pairs) + byte_offset
                )
            a, b, c, d = _find_tile_top_two(
                tiles, start, n_pairs, terms, len(centers), ambiguous_label
            )
            w, x, y, z = _compute_squared_norms(tiles, start, start + INT16_TILE_ROWS * n_pairs)
            w, x = _mask_by_row_margin(a, w, margin), _mask_by_row_margin(b, x, margin)
            keys = w, x, _mask_by_row_margin(c, y, margin), _mask_by_row_margin(d, z, margin)
            is_changed = _store_tile_labels(
                tiles,
                start,
                keys,
                ambiguous_label,
                labels[first:],
                new_labels[lane * INT16_TILE_ROWS :],
            )
            changed_tiles |= is_changed << lane

        for index in range(
            n_moved,
            _append_changed_rows(
                changed_tiles, batch_start, new_labels, labels, moved_rows, n_moved
            ),
        ):
            row = moved_rows[np.uint64(index)]
            if row >= n_rows:
                break
            label = new_labels[np.uint64(row - batch_start)]
            # The row is read later, so overlap its load with the arithmetic.
            prefetch_byte(values, row * n_columns * values.itemsize)
            if label == ambiguous_label:
                ambiguous_rows[np.uint64(n_ambiguous)] = row
                n_ambiguous += 1
            else:
                moved_rows[np.uint64(n_moved)], old_labels[np.uint64(n_moved)] = row, labels[row]
                labels[row], n_moved = label, n_moved + 1
    return n_moved, n_ambiguous
