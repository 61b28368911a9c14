"""A store of a range of lanes, for vectors that overlap the start of an array."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from covey.runtime.simd.vector import (
    INDEX_TYPE,
    VectorType,
    _call_llvm_intrinsic,
    _emit_prefix_mask,
    _emit_vector_address,
)


@intrinsic
def store_lane_range(_: Any, array: Any, offset: Any, value: Any, first: Any, stop: Any) -> Any:
    """Store lanes `first:stop` of `value`. Lane 0 maps to `offset`, which may be negative."""

    def emit_masked_store(context: Any, builder: Any, signature: Any, args: Any) -> None:
        address = _emit_vector_address(context, builder, array, *args[:2])
        mask = builder.and_(
            builder.not_(_emit_prefix_mask(builder, args[3])), _emit_prefix_mask(builder, args[4])
        )
        _call_llvm_intrinsic(
            builder,
            "llvm.masked.store.{}.p0",
            value,
            ir.VoidType(),
            args[2],
            address,
            INDEX_TYPE(1),
            mask,
        )

    return types.void(
        array, types.intp, VectorType(array.dtype), types.intp, types.intp
    ), emit_masked_store
