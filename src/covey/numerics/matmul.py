"""Matrix products of centered rows. Centering happens in cache, so the input is never copied."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from covey.runtime.arrays import Array, FloatArray, IntArray
from covey.runtime.jit import kernel
from covey.runtime.simd.int16 import define_pair_products
from covey.runtime.simd.vector import (
    IS_AVX2,
    LANES,
    Vector,
    convert,
    fma,
    get_lane_indices,
    increment_opaque,
    load,
    load_partial,
    prefetch,
    prefetch_byte,
    splat,
    store,
    store_partial,
    where,
)

# The microkernel multiplies four scalars by up to three vectors, and accumulates in registers.
type _Quad = tuple[Vector, Vector, Vector, Vector]
type _Triple = tuple[Vector, Vector, Vector]
# A flat array, the index of the first row, the stride between rows, and the stride along a row.
type _StridedOperands = tuple[Array, int, int, int]
# The input array, a byte offset, and the bytes to advance per step. Prefetching the next rows
# during a multiplication overlaps memory access with arithmetic.
type _PrefetchState = tuple[Array, int, int]
_MEAN_ESTIMATE_ROWS = 32
_L2_PANEL_BYTES = 300_000  # This much of the panels stays in the level 2 cache.


@intrinsic
def _multiply_add(typing_context: Any, a: Any, b: Any, total: Any) -> Any:
    """Return a * b + total. An int32 lane of a or b packs two int16, whose products are summed."""
    if not isinstance(a.dtype, types.Float):
        return define_pair_products(typing_context, a, b, total)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        product = builder.fmul(args[0], args[1], flags=["contract"])
        return builder.fadd(product, args[2], flags=["contract"])

    return total(a, a, total), emit


@intrinsic
def _force_evaluation(_: Any, total: Any) -> Any:
    """Evaluate `total` before any later load. LLVM would hoist loads and spill AVX2 registers."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        if IS_AVX2 and total.dtype.bitwidth == 32:
            function_type = ir.FunctionType(ir.VoidType(), [args[0].type])
            builder.asm(function_type, "", "x", args, side_effect=True)

    return types.void(total), emit


@kernel(inner="inline")
def _get_max_vectors(values: FloatArray) -> int:
    """Return how many vectors the microkernel multiplies at once for the dtype of `values`."""
    return 3 if LANES == 16 or values.itemsize == 4 else 1  # limited by the number of registers


@kernel(inner="inline")
def _add_scaled(
    totals: _Quad, scalars: _Quad, vector: Vector, is_used: Vector, zero: Vector
) -> _Quad:
    """Return each `totals[i] + scalars[i] * vector`, with `zero` in lanes outside `is_used`."""
    return (
        where(is_used, fma(scalars[0], vector, totals[0]), zero),
        where(is_used, fma(scalars[1], vector, totals[1]), zero),
        where(is_used, fma(scalars[2], vector, totals[2]), zero),
        where(is_used, fma(scalars[3], vector, totals[3]), zero),
    )


@kernel(inner="inline")
def _splat_four(scalars: FloatArray, index: int, stride: int) -> _Quad:
    """Return four vectors that broadcast the `scalars` from `index` on, `stride` apart."""
    return (
        splat(scalars[np.uintp(index)]),
        splat(scalars[np.uintp(index + stride)]),
        splat(scalars[np.uintp(index + 2 * stride)]),
        splat(scalars[np.uintp(index + 3 * stride)]),
    )


@kernel(inner="inline")
def _multiply_add_vectors(
    totals: _Triple, scalar: float, vectors: _Triple, n_vectors: int
) -> _Triple:
    """Return `totals` with `scalar * vectors[i]` added to the first `n_vectors` of them."""
    factor = splat(scalar)
    totals = (
        _multiply_add(factor, vectors[0], totals[0]),
        _multiply_add(factor, vectors[1], totals[1]) if n_vectors > 1 else totals[1],
        _multiply_add(factor, vectors[2], totals[2]) if n_vectors > 2 else totals[2],
    )
    if n_vectors > 2:
        _force_evaluation(totals[0])
        _force_evaluation(totals[1])
        _force_evaluation(totals[2])
    return totals


@kernel(inner="inline")
def multiply_four_rows(
    operands: _StridedOperands,
    panels: Array,
    panel: int,
    depth: int,
    n_vectors: int,
    prefetch_state: _PrefetchState,
) -> tuple[_Quad, _Quad, _Quad]:
    """Multiply four rows of `operands` by `n_vectors` of `panels` (n_panels, height, LANES).

    Scalars are broadcast one at a time, since AVX2 has no free register for a second.
    """
    scalars, start, stride, step = operands
    zero = splat(panels.dtype.type(0))
    a = b = c = d = (zero, zero, zero)
    panel_size = panels.shape[1] * LANES
    for k in range(depth):
        prefetch_byte(prefetch_state[0], prefetch_state[1] + k * prefetch_state[2])
        index = panel * panel_size + k * LANES
        vectors = (
            load(panels, index),
            load(panels, index + panel_size) if n_vectors > 1 else zero,
            load(panels, index + 2 * panel_size) if n_vectors > 2 else zero,
        )
        index = start + k * step
        a = _multiply_add_vectors(a, scalars[np.uintp(index)], vectors, n_vectors)
        b = _multiply_add_vectors(b, scalars[np.uintp(index + stride)], vectors, n_vectors)
        c = _multiply_add_vectors(c, scalars[np.uintp(index + 2 * stride)], vectors, n_vectors)
        d = _multiply_add_vectors(d, scalars[np.uintp(index + 3 * stride)], vectors, n_vectors)
    return (a[0], b[0], c[0], d[0]), (a[1], b[1], c[1], d[1]), (a[2], b[2], c[2], d[2])


@kernel(inner="inline")
def _multiply_unrolled(
    operands: _StridedOperands,
    panels: Array,
    panel: int,
    depth: int,
    n_vectors: int,
    prefetch_state: _PrefetchState,
) -> tuple[_Quad, _Quad, _Quad]:
    """Call `multiply_four_rows` with a constant `n_vectors`, so that its loop has no branches."""
    if n_vectors == 1:
        return multiply_four_rows(operands, panels, panel, depth, 1, prefetch_state)
    if n_vectors == 2:
        return multiply_four_rows(operands, panels, panel, depth, 2, prefetch_state)
    return multiply_four_rows(operands, panels, panel, depth, 3, prefetch_state)


@kernel(inner="inline")
def multiply_eight_rows(
    operands: _StridedOperands,
    panel: FloatArray,
    depth: int,
    prefetch_state: _PrefetchState,
    n_lanes: int,
) -> tuple[Vector, ...]:
    """Multiply eight rows of `operands` by `panel` (depth, LANES). Four would be latency-bound.

    Lanes from the constant `n_lanes` on are zero, so a register with only those is optimized out.
    """
    is_used = get_lane_indices() < splat(np.int32(n_lanes))
    scalars, start, stride, step = operands
    zero = splat(panel.dtype.type(0))
    first = second = (zero, zero, zero, zero)
    k = 0
    while k < depth:
        prefetch_byte(prefetch_state[0], prefetch_state[1] + k * prefetch_state[2])
        vector, index = load(panel, k * LANES), start + k * step
        first = _add_scaled(first, _splat_four(scalars, index, stride), vector, is_used, zero)
        second = _add_scaled(
            second, _splat_four(scalars, index + 4 * stride, stride), vector, is_used, zero
        )
        k = increment_opaque(k)  # Unrolled, this loop spills AVX2's registers.
    return first + second


@kernel(inner="inline")
def _prefetch_totals(totals: FloatArray, index: int, n_vectors: int) -> None:
    """Prefetch `n_vectors` vectors in each of four rows of `totals`, from the flat `index`."""
    for row in range(4):
        for column in range(0, n_vectors * LANES, 8):
            prefetch_byte(totals, 8 * (index + row * totals.shape[1] + column))


@kernel(inner="inline")
def _accumulate_quad(totals: FloatArray, index: int, quad: _Quad) -> None:
    """Add the vectors of `quad` to four consecutive rows of `totals`, from the flat `index`."""
    for vector in quad:
        store(totals, index, load(totals, index) + convert(vector, np.float64))
        index += totals.shape[1]


@kernel
def estimate_group_means(
    values: FloatArray, weights: FloatArray, groups: IntArray, means: FloatArray
) -> None:
    """Write to `means` (n_groups, n_columns + 1) the mean of each group's first few rows.

    The last column counts those rows. A running mean is exact on a constant column.
    """
    n_unfinished = len(means)
    for row in range(len(values)):
        group = groups[row] if len(groups) else 0
        if means[group, -1] == _MEAN_ESTIMATE_ROWS or (len(weights) and weights[row] == 0):
            continue
        means[group, -1] += 1
        step_size = 1 / means[group, -1]
        for column in range(values.shape[1]):
            means[group, column] += step_size * (values[row, column] - means[group, column])
        n_unfinished -= means[group, -1] == _MEAN_ESTIMATE_ROWS
        if not n_unfinished:
            return


@kernel
def accumulate_scatter(
    values: FloatArray,
    weights: FloatArray,
    groups: IntArray,
    origins: FloatArray,
    panels: FloatArray,
    flat_panels: FloatArray,
    group_weights: FloatArray,
    sums: FloatArray,
    products: FloatArray,
) -> None:
    """Accumulate each row's weight, its offset from its group's origin, and their outer product.

    `weights` and `groups` may be empty. With `width` as n_columns padded to a multiple of LANES,
    `origins` and `sums` are (n_groups, width), and `products` is (width, width) with a valid lower
    triangle. `panels` (width / LANES, height, LANES) is scratch space, and `flat_panels` its view.
    At most `height` terms are summed in the dtype of `values`; the outer sum is float64.
    """
    n_rows, n_columns = values.shape
    n_panels, height, _ = panels.shape
    max_vectors = _get_max_vectors(values)
    slice_width = _L2_PANEL_BYTES // (values.itemsize * height * LANES) * LANES
    n_tiles = 0
    for panel in range(0, n_panels, max_vectors):
        n_tiles += (n_columns - panel * LANES + 3) // 4
    prefetch_stride = -(-values.strides[0] // n_tiles)
    row = 0
    while row < n_rows:
        depth = 0
        while row < n_rows and depth < height:
            weight = weights[row] if len(weights) else 1.0
            if weight > 0:
                group = groups[row] if len(groups) else 0
                group_weights[group] += weight
                sqrt_weight = splat(values.dtype.type(np.sqrt(weight) if len(weights) else 1.0))
                for panel in range(n_panels):
                    column = panel * LANES
                    index = group * n_panels * LANES + column
                    centered = load_partial(values, row * n_columns + column, n_columns - column)
                    centered -= load(origins, index)
                    store(
                        sums,
                        index,
                        fma(convert(centered, np.float64), splat(weight), load(sums, index)),
                    )
                    store(panels, (panel * height + depth) * LANES, centered * sqrt_weight)
                depth += 1
            row += 1

        prefetch_offset = row * values.strides[0]
        for slice_start in range(0, n_columns, slice_width):
            stop = min(slice_start + slice_width, n_columns)
            for panel in range(0, (stop + LANES - 1) // LANES, max_vectors):
                for column in range(max(slice_start, panel * LANES), stop, 4):
                    n_vectors = min(max_vectors, column // LANES - panel + 1)
                    index = column // LANES * height * LANES + column % LANES
                    operands, prefetch_state = (
                        (flat_panels, index, 1, LANES),
                        (values, prefetch_offset, prefetch_stride),
                    )
                    index = column * products.shape[1] + panel * LANES
                    if n_columns > slice_width:
                        _prefetch_totals(products, index, n_vectors)
                    quads = _multiply_unrolled(
                        operands, panels, panel, depth, n_vectors, prefetch_state
                    )
                    prefetch_offset += prefetch_stride * depth
                    _accumulate_quad(products, index, quads[0])
                    if n_vectors > 1:
                        _accumulate_quad(products, index + LANES, quads[1])
                    if n_vectors > 2:
                        _accumulate_quad(products, index + 2 * LANES, quads[2])


@kernel(inner="inline")
def _store_outputs(
    out: FloatArray, row: int, column: int, vectors: tuple[Vector, ...], intercepts: FloatArray
) -> None:
    """Write `vectors` plus `intercepts` to consecutive rows of `out`, from (`row`, `column`).

    Elements outside `out` are skipped.
    """
    n_rows, n_outputs = out.shape
    for vector in vectors:
        if row < n_rows:
            result = convert(vector + load(intercepts, column), out.dtype)
            store_partial(out, row * n_outputs + column, result, n_outputs - column)
        row += 1


@kernel
def project_row_major(
    values: FloatArray,
    origin: FloatArray,
    panels: FloatArray,
    intercepts: FloatArray,
    buffer: FloatArray,
    out: FloatArray,
) -> None:
    """Write `(values - origin) @ matrix + intercepts` to `out` (n_rows, n_outputs).

    `panels` (n_panels, n_columns, LANES) stores the matrix, LANES columns per panel. `origin` and
    `intercepts` are padded to a multiple of LANES. `buffer` is scratch space for a multiple of
    eight padded rows. The arithmetic uses the dtype of those four, not that of `values` or `out`.
    """
    n_rows, n_columns = values.shape
    width = len(origin)
    height = len(buffer) // width
    max_vectors = _get_max_vectors(buffer)
    for start in range(0, n_rows, height):
        stop = min(start + height, n_rows)
        for row in range(start, stop):
            for column in range(0, width, LANES):
                value = load_partial(values, row * n_columns + column, n_columns - column)
                centered = convert(value, buffer.dtype) - load(origin, column)
                store(buffer, (row - start) * width + column, centered)

        prefetch_offset = stop * values.strides[0]
        if len(panels) == 1:
            prefetch_stride = 8 * values.itemsize
            for row in range(start, stop, 8):
                operands, prefetch_state = (
                    (buffer, (row - start) * width, width, 1),
                    (values, prefetch_offset, prefetch_stride),
                )
                if buffer.itemsize == 8 and 2 * out.shape[1] <= LANES:
                    row_products = multiply_eight_rows(
                        operands, panels, n_columns, prefetch_state, LANES // 2
                    )
                else:
                    row_products = multiply_eight_rows(
                        operands, panels, n_columns, prefetch_state, LANES
                    )
                prefetch_offset += prefetch_stride * n_columns
                _store_outputs(out, row, 0, row_products, intercepts)
            continue

        prefetch_stride = -(-4 * values.itemsize * max_vectors // max(len(panels), max_vectors))
        for panel in range(0, len(panels), max_vectors):
            n_vectors = min(max_vectors, len(panels) - panel)
            for row in range(start, stop, 4):
                operands, prefetch_state = (
                    (buffer, (row - start) * width, width, 1),
                    (values, prefetch_offset, prefetch_stride),
                )
                quads = _multiply_unrolled(
                    operands, panels, panel, n_columns, n_vectors, prefetch_state
                )
                prefetch_offset += prefetch_stride * n_columns
                _store_outputs(out, row, panel * LANES, quads[0], intercepts)
                if n_vectors > 1:
                    _store_outputs(out, row, (panel + 1) * LANES, quads[1], intercepts)
                if n_vectors > 2:
                    _store_outputs(out, row, (panel + 2) * LANES, quads[2], intercepts)


@kernel
def project_column_major(
    first_column: FloatArray,
    stride: int,
    origin: FloatArray,
    matrix: FloatArray,
    intercepts: FloatArray,
    panels: FloatArray,
    scores: FloatArray,
    out: FloatArray,
) -> None:
    """Compute `project_row_major` bit for bit, for contiguous columns `stride` elements apart.

    `matrix` is flat, with rows as long as `intercepts`. Here each lane is a row: `panels`
    (3, n_columns, LANES) and `scores` (4, 3 * LANES) are scratch space.
    """
    (n_rows, n_outputs), n_columns = out.shape, panels.shape[1]
    n_vectors = _get_max_vectors(panels)
    height = n_vectors * LANES
    for start in range(0, n_rows, height):
        for column in range(n_columns):
            center = splat(origin[column])
            for panel in range(n_vectors):
                row = start + panel * LANES
                prefetch(first_column, column * stride + row + 2 * height)
                value = load_partial(first_column, column * stride + row, n_rows - row)
                centered = convert(value, panels.dtype) - center
                store(panels, (panel * n_columns + column) * LANES, centered)

        for first_output in range(0, n_outputs, 4):
            operands = matrix, first_output, 1, len(intercepts)
            quads = _multiply_unrolled(operands, panels, 0, n_columns, n_vectors, (matrix, 0, 0))
            for panel in range(n_vectors):
                for output_offset, vector in enumerate(quads[panel]):
                    store(
                        scores,
                        (3 * output_offset + panel) * LANES,
                        vector + splat(intercepts[first_output + output_offset]),
                    )
            for output in range(first_output, min(first_output + 4, n_outputs)):
                tile_scores, out_column = (
                    scores[output - first_output],
                    out[start : start + height, output],
                )
                for row in range(len(out_column)):
                    out_column[row] = tile_scores[row]
