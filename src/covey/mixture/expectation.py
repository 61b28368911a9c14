"""The E step of latent classes: posterior probabilities, and the statistics for the M step.

The SIMD lanes hold the classes of several starts. With `n_slots` starts per batch, class c of
start s is in lane c * n_slots + s, continuing across as many vectors as needed. Each vector has a
`table` of score terms and matching `accumulators`, in rows of LANES values:

    row           0          per level        per numeric column                   per entry
    table         log prior  log probability  mean; 1 / (sqrt(2) sd); log peak     sum of levels
    accumulators  weight     weight           weight; weight * t; weight * t^2     weight

Here t = (x - mean) / (sqrt(2) sd). Taking moments about the class mean avoids cancellation.
"""

import math

import numpy as np

from covey.dataset.array import Block
from covey.mixture.family import MIN_EXPONENT, EStepResult, RowPosteriors
from covey.mixture.parameter_layout import ParameterLayout
from covey.runtime.arrays import CACHE_LINE_BYTES, NO_WEIGHTS, FloatArray, IntArray
from covey.runtime.jit import kernel
from covey.runtime.simd.math import exp, log, strided_max, strided_sum
from covey.runtime.simd.vector import LANES, Vector, fma, load, maximum, splat, store

_TILE_ROWS = 64
_TILE_ELEMENTS = _TILE_ROWS * LANES
_PADDING_LOG_PRIOR = -1e300
_SQRT_HALF = math.sqrt(0.5)
_LOG_SQRT_PI = math.log(math.pi) / 2


_NO_POSTERIORS = RowPosteriors.allocate(0, 0)


def run_e_step(
    layout: ParameterLayout,
    parameters: FloatArray,
    block: Block,
    posteriors: RowPosteriors = _NO_POSTERIORS,
) -> EStepResult:
    """Return the statistics of a packed `block` under (n_starts, n_classes, size) `parameters`.

    If `posteriors` is given, fill it for the single start instead of accumulating statistics.
    """
    n_starts, n_classes, size = parameters.shape
    n_statistics = size + layout.n_numeric
    result = EStepResult(np.empty((n_starts, n_classes, n_statistics)), np.empty(n_starts))
    n_vectors = -(-n_classes * min(n_starts, LANES) // LANES)
    n_scratch_vectors = (
        n_vectors * (2 * (n_statistics + len(layout.entry_levels)) + _TILE_ROWS) + _TILE_ROWS + 2
    )
    weights = NO_WEIGHTS if block.weights is None else block.weights
    scratch = np.empty(n_scratch_vectors * LANES)
    _run_e_step_kernel(
        block.values,
        weights,
        layout.entry_levels,
        layout.n_numeric,
        parameters,
        scratch,
        *posteriors,
        *result,
    )
    return result


@kernel
def _run_e_step_kernel(
    values: FloatArray,
    weights: FloatArray,
    entry_levels: IntArray,
    n_numeric: int,
    parameters: FloatArray,
    scratch: FloatArray,
    labels: IntArray,
    probabilities: FloatArray,
    row_log_likelihoods: FloatArray,
    statistics: FloatArray,
    log_likelihoods: FloatArray,
) -> None:
    """Run the E step on (n_rows, n_packed_columns) `values`, in batches of starts.

    If `labels` is empty, writes `statistics` and `log_likelihoods`. Otherwise writes `labels`,
    `probabilities` and `row_log_likelihoods`. Empty `weights` means unit weights.
    """
    n_starts, n_classes, n_statistics = statistics.shape
    table_size = (n_statistics + len(entry_levels)) * LANES
    numeric_offset, entry_offset = (n_statistics - 3 * n_numeric) * LANES, n_statistics * LANES
    # Offsets into `scratch`, aligned because a vector that spans two cache lines is twice as slow.
    lane_buffer = int(-np.int64(scratch.ctypes.data) % CACHE_LINE_BYTES // 8)
    row_scores = lane_buffer + LANES
    table = row_scores + _TILE_ELEMENTS
    is_scoring = len(labels) > 0
    start = 0
    while start < n_starts:
        n_slots = LANES
        while n_slots > n_starts - start and n_slots * n_classes > LANES and n_slots > 1:
            n_slots //= 2
        n_filled = min(n_slots, n_starts - start)
        n_vectors = -(-n_classes * n_slots // LANES)
        accumulators = table + n_vectors * table_size
        tile = accumulators + n_vectors * table_size

        for vector in range(n_vectors):
            terms = table + vector * table_size
            for lane in range(LANES):
                class_index, slot = divmod(vector * LANES + lane, n_slots)
                source = parameters[
                    start + min(slot, n_filled - 1), min(class_index, n_classes - 1)
                ]
                for position in range(len(source)):
                    scratch[terms + position * LANES + lane] = source[position]
                scratch[lane_buffer + lane] = 0.0 if class_index < n_classes else _PADDING_LOG_PRIOR
            _build_score_table(scratch, terms, numeric_offset, n_numeric, entry_levels)
            store(scratch, terms, load(scratch, terms) + load(scratch, lane_buffer))
        for offset in range(accumulators, tile, LANES):
            store(scratch, offset, splat(0.0))

        log_likelihood = splat(0.0)
        for row_start in range(0, len(values), _TILE_ROWS):
            row_stop = min(row_start + _TILE_ROWS, len(values))
            for vector in range(n_vectors):
                terms, scores = table + vector * table_size, tile + vector * _TILE_ELEMENTS
                _score_tile(
                    values, row_start, row_stop, n_numeric, scratch, terms, n_statistics, scores
                )

            if is_scoring:
                for row in range(row_start, row_stop):
                    position = tile + (row - row_start) * LANES
                    label, row_log_likelihoods[row] = _find_best_class(
                        scratch, position, n_classes, n_slots
                    )
                    labels[row] = (
                        label if _has_observed_value(values, row, n_numeric, entry_levels) else -1
                    )
                if not probabilities.shape[1]:
                    continue
            tile_end = tile + n_vectors * _TILE_ELEMENTS
            log_likelihood += _apply_softmax(
                weights,
                row_start,
                row_stop,
                n_slots,
                scratch,
                tile,
                tile_end,
                row_scores,
                is_scoring,
            )
            if is_scoring:
                for row in range(row_start, row_stop):
                    position = (row - row_start) * LANES
                    for class_index in range(n_classes):
                        probabilities[row, class_index] = scratch[
                            _get_score_offset(tile + position, class_index, n_slots)
                        ]
                    row_log_likelihoods[row] = scratch[row_scores + position]
                continue

            for vector in range(n_vectors):
                terms, sums = table + vector * table_size, accumulators + vector * table_size
                posteriors = tile + vector * _TILE_ELEMENTS
                _accumulate_entry_weights(
                    values, row_start, row_stop, n_numeric, scratch, posteriors, sums, entry_offset
                )
                terms, sums = terms + numeric_offset, sums + numeric_offset
                _accumulate_moments(
                    values, row_start, row_stop, n_numeric, scratch, posteriors, terms, sums
                )

        for vector in range(n_vectors):
            _accumulate_level_weights(
                scratch, accumulators + vector * table_size, entry_offset, entry_levels
            )
        store(scratch, lane_buffer, log_likelihood)
        for slot in range(n_filled):
            log_likelihoods[start + slot] = scratch[lane_buffer + slot]
            for class_index in range(n_classes):
                vector, lane = divmod(class_index * n_slots + slot, LANES)
                sums = accumulators + vector * table_size + lane
                for position in range(n_statistics):
                    statistics[start + slot, class_index, position] = scratch[
                        sums + position * LANES
                    ]
        start += n_filled


@kernel(inner="inline")
def _build_score_table(
    scratch: FloatArray, terms: int, numeric_offset: int, n_numeric: int, entry_levels: IntArray
) -> None:
    """Convert the parameters at offset `terms` of `scratch` into score terms, in place."""
    for offset in range(terms, terms + numeric_offset, LANES):
        store(scratch, offset, log(load(scratch, offset)))
    stride = n_numeric * LANES
    for offset in range(
        terms + numeric_offset + stride, terms + numeric_offset + 2 * stride, LANES
    ):
        inverse_scale = splat(_SQRT_HALF) / load(scratch, offset)
        store(scratch, offset, inverse_scale)
        store(scratch, offset + stride, log(inverse_scale) - splat(_LOG_SQRT_PI))
    for entry in range(len(entry_levels)):
        score = splat(0.0)
        for member in range(entry_levels.shape[1]):
            if entry_levels[entry, member]:
                score += load(scratch, terms + entry_levels[entry, member] * LANES)
        store(scratch, terms + numeric_offset + 3 * stride + entry * LANES, score)


@kernel(inner="inline")
def _score_tile(
    values: FloatArray,
    row_start: int,
    row_stop: int,
    n_numeric: int,
    scratch: FloatArray,
    terms: int,
    n_statistics: int,
    scores: int,
) -> None:
    """Write log(prior * density) of each row and class at offset `scores` of `scratch`."""
    stride, entries = n_numeric * LANES, terms + n_statistics * LANES
    for row in range(row_start, row_stop):
        score = load(scratch, terms)
        for column in range(n_numeric):
            value = values[np.uintp(row), np.uintp(column)]
            if value == value:
                mean_offset = entries - 3 * stride + column * LANES
                t = (splat(value) - load(scratch, mean_offset)) * load(
                    scratch, mean_offset + stride
                )
                score += fma(-t, t, load(scratch, mean_offset + 2 * stride))
        for column in range(n_numeric, values.shape[1]):
            entry = np.int64(values[np.uintp(row), np.uintp(column)])
            score += load(scratch, entries + entry * LANES)
        store(scratch, scores + (row - row_start) * LANES, score)


@kernel(inner="inline")
def _get_score_offset(row_offset: int, class_index: int, n_slots: int) -> np.uintp:
    """Return the scratch offset of one row's score for `class_index` of the first start."""
    lane = class_index * n_slots
    return np.uintp(row_offset + lane // LANES * _TILE_ELEMENTS + lane % LANES)


@kernel(inner="inline")
def _find_best_class(
    scratch: FloatArray, row_offset: int, n_classes: int, n_slots: int
) -> tuple[int, float]:
    """Return the class with the highest score for the row at `row_offset`, and that score."""
    best, max_score = 0, scratch[np.uintp(row_offset)]
    for class_index in range(1, n_classes):
        score = scratch[_get_score_offset(row_offset, class_index, n_slots)]
        best += (class_index - best) * (
            score > max_score
        )  # Branchless: the outcome is unpredictable.
        max_score = max(max_score, score)
    return best, max_score


@kernel(inner="inline")
def _has_observed_value(
    values: FloatArray, row: int, n_numeric: int, entry_levels: IntArray
) -> bool:
    for column in range(n_numeric):
        if not math.isnan(values[row, column]):
            return True
    for column in range(n_numeric, values.shape[1]):
        for member in range(entry_levels.shape[1]):
            if entry_levels[np.int64(values[row, column]), member]:
                return True
    return False


@kernel(inner="inline")
def _apply_softmax(
    weights: FloatArray,
    row_start: int,
    row_stop: int,
    n_slots: int,
    scratch: FloatArray,
    tile: int,
    tile_end: int,
    row_scores: int,
    keep_row_scores: bool,
) -> Vector:
    """Convert a tile's scores to weighted posteriors, and return each start's log-likelihood.

    With `keep_row_scores`, each row's log-likelihood is stored at offset `row_scores`. Three short
    loops pipeline better than one long loop.
    """
    n_elements = (row_stop - row_start) * LANES
    for row_offset in range(0, n_elements, LANES):
        max_score = load(scratch, tile + row_offset)
        for offset in range(tile + row_offset + _TILE_ELEMENTS, tile_end, _TILE_ELEMENTS):
            max_score = maximum(max_score, load(scratch, offset))
        store(scratch, row_scores + row_offset, strided_max(max_score, n_slots))
    for scores in range(tile, tile_end, _TILE_ELEMENTS):
        for row_offset in range(0, n_elements, LANES):
            exponent = load(scratch, scores + row_offset) - load(scratch, row_scores + row_offset)
            store(scratch, scores + row_offset, exp(maximum(exponent, splat(MIN_EXPONENT))))

    # Each total is in [1, n_classes], so unit-weight rows can share one logarithm of the product.
    product, log_likelihood = splat(1.0), splat(0.0)
    for row in range(row_start, row_stop):
        row_offset = (row - row_start) * LANES
        total = load(scratch, tile + row_offset)
        for offset in range(tile + row_offset + _TILE_ELEMENTS, tile_end, _TILE_ELEMENTS):
            total += load(scratch, offset)
        total, row_score = strided_sum(total, n_slots), load(scratch, row_scores + row_offset)
        weight = weights[np.uintp(row)] if len(weights) else 1.0
        if weight == 1.0 and not keep_row_scores:
            product *= total
        else:
            row_score += log(total)
            store(scratch, row_scores + row_offset, row_score)
        log_likelihood = fma(splat(weight), row_score, log_likelihood)
        factor = splat(weight) / total
        for offset in range(tile + row_offset, tile_end, _TILE_ELEMENTS):
            store(scratch, offset, load(scratch, offset) * factor)
    return log_likelihood + log(product)


@kernel(inner="inline")
def _accumulate_entry_weights(
    values: FloatArray,
    row_start: int,
    row_stop: int,
    n_numeric: int,
    scratch: FloatArray,
    posteriors: int,
    sums: int,
    entry_offset: int,
) -> None:
    """Add each row's posteriors to the class weights and to the row's lookup table entries."""
    weight = load(scratch, sums)
    for row in range(row_start, row_stop):
        posterior = load(scratch, posteriors + (row - row_start) * LANES)
        weight += posterior
        for column in range(n_numeric, values.shape[1]):
            entry = np.int64(values[np.uintp(row), np.uintp(column)])
            offset = sums + entry_offset + entry * LANES
            store(scratch, offset, load(scratch, offset) + posterior)
    store(scratch, sums, weight)


@kernel(inner="inline")
def _accumulate_moments(
    values: FloatArray,
    row_start: int,
    row_stop: int,
    n_numeric: int,
    scratch: FloatArray,
    posteriors: int,
    terms: int,
    sums: int,
) -> None:
    """Accumulate the weight, weight * t and weight * t^2 of each numeric column at `sums`."""
    stride = n_numeric * LANES
    for column in range(n_numeric):
        mean = load(scratch, terms + column * LANES)
        inverse_scale = load(scratch, terms + stride + column * LANES)
        offset = sums + column * LANES
        weight, t_sum = load(scratch, offset), load(scratch, offset + stride)
        t_squared_sum = load(scratch, offset + 2 * stride)
        for row in range(row_start, row_stop):
            value = values[np.uintp(row), np.uintp(column)]
            if value == value:
                posterior = load(scratch, posteriors + (row - row_start) * LANES)
                t = (splat(value) - mean) * inverse_scale
                weighted_t = posterior * t
                weight += posterior
                t_sum += weighted_t
                t_squared_sum = fma(weighted_t, t, t_squared_sum)
        store(scratch, offset, weight)
        store(scratch, offset + stride, t_sum)
        store(scratch, offset + 2 * stride, t_squared_sum)


@kernel(inner="inline")
def _accumulate_level_weights(
    scratch: FloatArray, sums: int, entry_offset: int, entry_levels: IntArray
) -> None:
    """Add the weight of each lookup table entry to the levels that it encodes."""
    for entry in range(len(entry_levels)):
        weight = load(scratch, sums + entry_offset + entry * LANES)
        for member in range(entry_levels.shape[1]):
            if entry_levels[entry, member]:
                offset = sums + entry_levels[entry, member] * LANES
                store(scratch, offset, load(scratch, offset) + weight)
