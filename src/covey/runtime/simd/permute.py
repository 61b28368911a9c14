"""SIMD intrinsics that permute, transpose and prefetch vectors."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from covey.runtime.arrays import CACHE_LINE_BYTES
from covey.runtime.jit import kernel
from covey.runtime.simd.vector import INDEX_TYPE, IS_AVX2, LANES, VectorType


@intrinsic
def repeat_vector(_: Any, vector: Any) -> Any:
    """Return a tuple of LANES copies of `vector`. In an unrolled loop it stays in registers."""
    tuple_type = types.UniTuple(vector, LANES)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return context.make_tuple(builder, tuple_type, [args[0]] * LANES)

    return tuple_type(vector), emit


@intrinsic
def transpose_vectors(_: Any, tuple_type: Any) -> Any:
    """Transpose a LANES x LANES matrix that is stored as a tuple of vectors."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vectors = _emit_transpose(builder, cgutils.unpack_tuple(builder, args[0]))
        return context.make_tuple(builder, tuple_type, vectors)

    return tuple_type(tuple_type), emit


def _emit_transpose(builder: Any, vectors: list[Any]) -> list[Any]:
    """Emit the transpose of LANES `vectors`, and return the resulting vectors.

    Shuffling within 128-bit quads and then between them is the fastest order.
    """
    vectors, quads = list(vectors), range(0, LANES, 4)
    for stage in range(LANES.bit_length() - 1):
        if stage < 2:
            low = (0, LANES, 1, LANES + 1) if stage == 0 else (0, 1, LANES, LANES + 1)
            shuffles = [[quad + lane + half for quad in quads for lane in low] for half in (0, 2)]
        else:
            shuffles = [
                [2 * quad + odd + lane for quad in quads for lane in range(4)] for odd in (0, 4)
            ]
        masks = [ir.Constant(ir.VectorType(ir.IntType(32), LANES), shuffle) for shuffle in shuffles]
        for top in range(LANES):
            if (bottom := top | 1 << stage) != top:
                pair = vectors[top], vectors[bottom]
                vectors[top], vectors[bottom] = (
                    builder.shuffle_vector(*pair, mask) for mask in masks
                )
    return [vectors[quad + offset] for quad in quads for offset in (0, 2, 1, 3)]


def _emit_compress(builder: Any, lanes: Any, lane_mask: Any) -> Any:
    """Emit a vector that starts with the `lanes` in `lane_mask`. The rest is undefined."""
    function_type = ir.FunctionType(lanes.type, [lanes.type, lane_mask.type, lanes.type])
    name = f"llvm.experimental.vector.compress.v{LANES}i32"
    compress = cgutils.get_or_insert_function(builder.module, function_type, name)
    return builder.call(compress, [lanes, lane_mask, ir.Constant(lanes.type, ir.Undefined)])


def _emit_table_compress(builder: Any, lanes: Any, lane_mask: Any) -> Any:
    """Compress by a permutation table. AVX2 has no such instruction, and LLVM would scalarize."""
    permutations = bytearray(
        lane
        for bits in range(1 << LANES)
        for lane in sorted(range(LANES), key=lambda lane: -(bits >> lane & 1))
    )
    table = cgutils.global_constant(builder, "lane_orders", cgutils.make_bytearray(permutations))
    bits = builder.zext(builder.bitcast(lane_mask, ir.IntType(LANES)), INDEX_TYPE)
    rows = builder.bitcast(table, ir.VectorType(ir.IntType(8), LANES).as_pointer())
    permutation = builder.zext(builder.load(builder.gep(rows, [bits]), align=1), lanes.type)
    function_type = ir.FunctionType(lanes.type, [lanes.type, lanes.type])
    permute = cgutils.get_or_insert_function(builder.module, function_type, "llvm.x86.avx2.permd")
    return builder.call(permute, [lanes, permutation])


@intrinsic
def append_lanes(_: Any, array: Any, offset: Any, value: Any, mask: Any) -> Any:
    """Store the masked 32-bit lanes contiguously at `offset`, and return the next offset.

    All LANES elements are overwritten, because a masked store takes about 100 cycles on Zen 4.
    """

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vector, (_, start, lanes, lane_mask) = args[2].type, args
        packed = (_emit_table_compress if IS_AVX2 else _emit_compress)(builder, lanes, lane_mask)
        address = builder.gep(context.make_array(array)(context, builder, args[0]).data, [start])
        builder.store(packed, builder.bitcast(address, vector.as_pointer()), align=1)
        count = builder.ctpop(builder.bitcast(lane_mask, ir.IntType(LANES)))
        return builder.add(start, builder.zext(count, start.type))

    return types.intp(array, types.intp, value, mask), emit


@intrinsic
def reinterpret_bits(_: Any, value: Any, dtype: Any) -> Any:
    """Return the same bits as `np.int32` or `np.float32`."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.bitcast(args[0], context.get_value_type(signature.return_type))

    return VectorType(dtype.dtype)(value, dtype), emit


@intrinsic
def gather_lanes(_: Any, array: Any, offsets: Any) -> Any:
    """Return the vector of `array` elements at the vector `offsets`."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        result = ir.Constant(context.get_value_type(signature.return_type), ir.Undefined)
        data = context.make_array(array)(context, builder, args[0]).data
        for lane in map(INDEX_TYPE, range(LANES)):
            address = builder.gep(data, [builder.extract_element(args[1], lane)])
            result = builder.insert_element(result, builder.load(address), lane)
        return result

    return VectorType(array.dtype)(array, offsets), emit


@intrinsic
def align_stack(_: Any) -> Any:
    """Align the kernel's stack, because reloading a spilled vector across cache lines stalls."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        slot = cgutils.alloca_once(builder, INDEX_TYPE)
        slot.align = CACHE_LINE_BYTES
        builder.asm(ir.FunctionType(ir.VoidType(), [slot.type]), "", "r", [slot], True)

    return types.void(), emit


@kernel(inner="inline")
def get_prefetch_row_count(n_columns: int) -> int:
    """Return the prefetch distance, in rows, that hides the memory latency."""
    return 2 + 512 // (n_columns + 8)
