"""Vectorized float64 exp, log and strided reductions for the softmax."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from covey.runtime.simd.vector import LANES

_FLOAT_VECTOR, _INT_VECTOR = (
    ir.VectorType(ir.DoubleType(), LANES),
    ir.VectorType(ir.IntType(64), LANES),
)
_MANTISSA_BITS = 52
# Adding this rounds to an integer, which is then in the low mantissa bits.
_ROUNDING_CONSTANT = 1.5 * 2.0**_MANTISSA_BITS
_ROUNDING_CONSTANT_BITS = 0x4338000000000000
_SQRT_HALF_BITS = 0x3FE6A09E667F3BCD


def _splat_float(value: float) -> Any:
    return ir.Constant(_FLOAT_VECTOR, [value] * LANES)


def _splat_int(value: int) -> Any:
    return ir.Constant(_INT_VECTOR, [value] * LANES)


def _emit_fma(builder: Any, a: Any, b: Any, c: Any) -> Any:
    signature, name = (
        ir.FunctionType(_FLOAT_VECTOR, [_FLOAT_VECTOR] * 3),
        f"llvm.fmuladd.v{LANES}f64",
    )
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), (a, b, c))


def _emit_polynomial(builder: Any, x: Any, coefficients: Sequence[float]) -> Any:
    """Evaluate by Estrin's scheme, whose dependency chain is shorter than Horner's."""
    terms = [_splat_float(coefficient) for coefficient in coefficients]
    while len(terms) > 1:
        pairs = zip(terms[::2], terms[1::2], strict=False)
        unpaired = terms[-1:] if len(terms) % 2 else []
        terms = [_emit_fma(builder, high, x, low) for low, high in pairs] + unpaired
        x = builder.fmul(x, x)
    return terms[0]


@intrinsic
def exp(_: Any, value: Any) -> Any:
    """Return exp(`value`), for lanes in [-700, 700]."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        rounded = _emit_fma(
            builder, args[0], _splat_float(1 / math.log(2)), _splat_float(_ROUNDING_CONSTANT)
        )
        power_of_two = builder.fsub(rounded, _splat_float(_ROUNDING_CONSTANT))
        remainder = _emit_fma(builder, power_of_two, _splat_float(-math.log(2)), args[0])
        series = _emit_polynomial(builder, remainder, [1 / math.factorial(n) for n in range(13)])
        exponent = builder.shl(builder.bitcast(rounded, _INT_VECTOR), _splat_int(_MANTISSA_BITS))
        return builder.bitcast(
            builder.add(builder.bitcast(series, _INT_VECTOR), exponent), _FLOAT_VECTOR
        )

    return value(value), emit


@intrinsic
def log(_: Any, value: Any) -> Any:
    """Return the natural logarithm of positive, normal numbers."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        # value = 2^e * m, with m within a factor sqrt(2) of 1; log m = 2 artanh((m-1) / (m+1)).
        bits = builder.bitcast(args[0], _INT_VECTOR)
        power_of_two = builder.ashr(
            builder.sub(bits, _splat_int(_SQRT_HALF_BITS)), _splat_int(_MANTISSA_BITS)
        )
        mantissa = builder.bitcast(
            builder.sub(bits, builder.shl(power_of_two, _splat_int(_MANTISSA_BITS))), _FLOAT_VECTOR
        )
        ratio = builder.fdiv(
            builder.fsub(mantissa, _splat_float(1.0)), builder.fadd(mantissa, _splat_float(1.0))
        )
        square = builder.fmul(ratio, ratio)
        series = _emit_polynomial(builder, square, [2 / (2 * n + 1) for n in range(10)])
        rounded = builder.bitcast(
            builder.add(power_of_two, _splat_int(_ROUNDING_CONSTANT_BITS)), _FLOAT_VECTOR
        )
        exponent_term = builder.fmul(
            builder.fsub(rounded, _splat_float(_ROUNDING_CONSTANT)), _splat_float(math.log(2))
        )
        return _emit_fma(builder, ratio, series, exponent_term)

    return value(value), emit


def _define_strided_reduction(combine: Callable[[Any, Any, Any], Any]) -> Any:
    """Define an intrinsic that combines lanes congruent modulo `stride`, a power of two."""

    def define(_: Any, value: Any, stride: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            result = cgutils.alloca_once_value(builder, args[0])
            for lane_distance in (1 << power for power in range(LANES.bit_length() - 1)):
                partners = [lane ^ lane_distance for lane in range(LANES)]
                mask = ir.Constant(ir.VectorType(ir.IntType(32), LANES), partners)
                with builder.if_then(
                    builder.icmp_signed("<=", args[1], args[1].type(lane_distance))
                ):
                    current = builder.load(result)
                    shuffled = builder.shuffle_vector(current, current, mask)
                    builder.store(combine(builder, current, shuffled), result)
            return builder.load(result)

        return value(value, types.intp), emit

    return intrinsic(define)


strided_sum = _define_strided_reduction(lambda builder, a, b: builder.fadd(a, b))
strided_max = _define_strided_reduction(
    lambda builder, a, b: builder.select(builder.fcmp_ordered(">", a, b), a, b)
)
