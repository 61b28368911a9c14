"""Vectors whose 32-bit lanes each contain two int16, which multiply twice as fast as float32."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from covey.runtime.simd.vector import (
    _CPU_FEATURES,
    INDEX_TYPE,
    LANES,
    VectorType,
    _call_llvm_intrinsic,
    _emit_element_address,
)

# x86 multiplies 16-bit pairs in one instruction, which LLVM does not always find by itself.
_PAIR_FEATURE, _PAIR_INSTRUCTION = {
    16: ("+avx512bw", "llvm.x86.avx512.pmaddw.d.512"),
    8: ("+avx2", "llvm.x86.avx2.pmadd.wd"),
}[LANES]
HAS_INT16_MULTIPLY_ADD = _PAIR_FEATURE in _CPU_FEATURES.split(",")
_INT32_VECTOR, _INT16_VECTOR = (
    ir.VectorType(INDEX_TYPE, LANES),
    ir.VectorType(ir.IntType(16), 2 * LANES),
)


@intrinsic
def round_to_int32(_: Any, value: Any) -> Any:
    """Round float32 lanes to the nearest int32. The values must be in range."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.fptosi(
            _call_llvm_intrinsic(builder, "llvm.rint.{}", value, args[0].type, *args), _INT32_VECTOR
        )

    return VectorType(types.int32)(value), emit


@intrinsic
def store_int16(_: Any, array: Any, offset: Any, value: Any) -> Any:
    """Write int32 lanes as int16, packed in pairs into LANES / 2 elements of a 32-bit array."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        truncated = builder.trunc(args[2], ir.VectorType(_INT16_VECTOR.element, LANES))
        address = _emit_element_address(context, builder, array, *args[:2])
        builder.store(truncated, builder.bitcast(address, truncated.type.as_pointer()), align=1)

    return types.void(array, types.intp, value), emit


def count_int16_pairs(n_columns: int) -> int:
    """Return the number of 32-bit elements that hold `n_columns` int16 values."""
    return -(-n_columns // 2)


def define_pair_products(_: Any, a: Any, b: Any, total: Any) -> Any:
    """Add to the int32 in each lane of `total` the dot product of the two int16 in `a` and `b`.

    float32 vectors are reinterpreted bitwise.
    """

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pairs = [builder.bitcast(factor, _INT16_VECTOR) for factor in args[:2]]
        if HAS_INT16_MULTIPLY_ADD:
            products = _call_llvm_intrinsic(builder, _PAIR_INSTRUCTION, a, _INT32_VECTOR, *pairs)
        else:
            wide_type = ir.VectorType(INDEX_TYPE, 2 * LANES)
            lane_products = builder.mul(*(builder.sext(factor, wide_type) for factor in pairs))
            shuffle_masks = (
                ir.Constant(_INT32_VECTOR, list(range(parity, 2 * LANES, 2))) for parity in (0, 1)
            )
            products = builder.add(
                *(
                    builder.shuffle_vector(lane_products, lane_products, shuffle_mask)
                    for shuffle_mask in shuffle_masks
                )
            )
        return builder.bitcast(
            builder.add(builder.bitcast(args[2], _INT32_VECTOR), products), args[2].type
        )

    return a(a, a, a), emit


add_pair_products = intrinsic(define_pair_products)
