"""SIMD vectors for kernels. LLVM lowers them to AVX-512, AVX2 or NEON.

A vector has LANES values whatever its dtype, so that scores and their indices line up: float32
fills one register and float64 two. `+ - * / & | ^`, unary minus and `abs` work lane by lane on two
vectors of one dtype. Comparisons return masks, for `where` and `pack_mask`.

Nothing here checks bounds, even under NUMBA_BOUNDSCHECK: pad arrays to a multiple of LANES, or use
the `_partial` forms at an edge. Offsets count elements from the start of a C-contiguous array.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import config, types
from numba.core import cgutils
from numba.core.codegen import get_host_cpu_features
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from covey.runtime.arrays import CACHE_LINE_BYTES

_CPU_FEATURES = get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES

# Wider vectors than the processor has would spill a kernel's tile out of its registers.
LANES = 16 if "+avx512f" in _CPU_FEATURES else 8
IS_AVX2 = LANES == 8 and "+avx2" in _CPU_FEATURES

type Vector = Any
type _IntrinsicDefinition = tuple[Any, Callable[..., Any]]
INDEX_TYPE = ir.IntType(32)


class VectorType(types.Type):
    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        super().__init__(f"Vector({dtype} x {LANES})")


@register_model(VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: VectorType) -> None:
        element = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, LANES))


_MASK = VectorType(types.boolean)


def round_up(count: int, multiple: int = LANES) -> int:
    """Round `count` up to a multiple of `multiple`."""
    return -(-count // multiple) * multiple


def _is_float(vector: VectorType) -> bool:
    return isinstance(getattr(vector, "dtype", vector), types.Float)


def _call_llvm_intrinsic(
    builder: Any, name: str, vector: VectorType, return_type: Any, *args: Any
) -> Any:
    """Call the LLVM intrinsic `name`, in which `{}` stands for the type suffix of `vector`."""
    suffix = f"v{LANES}{'f' if _is_float(vector) else 'i'}{vector.dtype.bitwidth}"
    signature = ir.FunctionType(return_type, [arg.type for arg in args])
    function = cgutils.get_or_insert_function(builder.module, signature, name.format(suffix))
    return builder.call(function, args)


def _emit_element_address(
    context: Any, builder: Any, array_type: Any, array: Any, offset: Any
) -> Any:
    return builder.gep(context.make_array(array_type)(context, builder, array).data, [offset])


def _emit_vector_address(
    context: Any, builder: Any, array_type: Any, array: Any, offset: Any
) -> Any:
    """Emit a pointer to the vector that starts at element `offset` of `array`."""
    vector = context.get_value_type(VectorType(array_type.dtype))
    element = _emit_element_address(context, builder, array_type, array, offset)
    return builder.bitcast(element, vector.as_pointer())


def _emit_splat(builder: Any, scalar: Any) -> Any:
    empty = ir.Constant(ir.VectorType(scalar.type, LANES), ir.Undefined)
    first = builder.insert_element(empty, scalar, INDEX_TYPE(0))
    return builder.shuffle_vector(first, empty, ir.Constant(ir.VectorType(INDEX_TYPE, LANES), None))


def _emit_lane_indices() -> Any:
    return ir.Constant(ir.VectorType(INDEX_TYPE, LANES), list(range(LANES)))


def _emit_prefix_mask(builder: Any, count: Any) -> Any:
    """Emit a mask that is true in the first `count` lanes."""
    return builder.icmp_signed(
        "<", _emit_lane_indices(), _emit_splat(builder, builder.trunc(count, INDEX_TYPE))
    )


@intrinsic
def load(_: Any, array: Any, offset: Any) -> _IntrinsicDefinition:
    """Read LANES values."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_emit_vector_address(context, builder, array, *args), align=1)

    return VectorType(array.dtype)(array, types.intp), emit


@intrinsic
def store(_: Any, array: Any, offset: Any, value: Any) -> _IntrinsicDefinition:
    """Write LANES values."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(args[2], _emit_vector_address(context, builder, array, *args[:2]), align=1)

    return types.void(array, types.intp, VectorType(array.dtype)), emit


@intrinsic
def load_partial(_: Any, array: Any, offset: Any, count: Any) -> _IntrinsicDefinition:
    """Read at most `count` values, with zeros in the other lanes."""
    vector = VectorType(array.dtype)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        zeros = ir.Constant(context.get_value_type(vector), None)
        address = _emit_vector_address(context, builder, array, *args[:2])
        operands = address, INDEX_TYPE(1), _emit_prefix_mask(builder, args[2]), zeros
        return _call_llvm_intrinsic(
            builder, "llvm.masked.load.{}.p0", vector, zeros.type, *operands
        )

    return vector(array, types.intp, types.intp), emit


@intrinsic
def store_partial(_: Any, array: Any, offset: Any, value: Any, count: Any) -> _IntrinsicDefinition:
    """Write at most `count` values."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        address = _emit_vector_address(context, builder, array, *args[:2])
        operands = args[2], address, INDEX_TYPE(1), _emit_prefix_mask(builder, args[3])
        # AMD's processors take tens of cycles over AVX2's masked store.
        is_full = builder.icmp_signed(">=", args[3], args[3].type(LANES))
        with builder.if_else(is_full if IS_AVX2 else cgutils.false_bit) as (
            full_branch,
            partial_branch,
        ):
            with full_branch:
                builder.store(args[2], address, align=1)
            with partial_branch:
                _call_llvm_intrinsic(
                    builder, "llvm.masked.store.{}.p0", value, ir.VoidType(), *operands
                )

    return types.void(array, types.intp, VectorType(array.dtype), types.intp), emit


def _emit_prefetch(builder: Any, start: Any, n_bytes: Any) -> None:
    """Emit a read prefetch of the address `n_bytes` after `start`."""
    address = builder.gep(builder.bitcast(start, cgutils.voidptr_t), [n_bytes])
    llvm_type = ir.FunctionType(ir.VoidType(), [address.type, INDEX_TYPE, INDEX_TYPE, INDEX_TYPE])
    function = cgutils.get_or_insert_function(builder.module, llvm_type, "llvm.prefetch.p0")
    builder.call(
        function, [address, INDEX_TYPE(0), INDEX_TYPE(2), INDEX_TYPE(1)]
    )  # data to read, into L2


@intrinsic
def prefetch(_: Any, array: Any, offset: Any) -> _IntrinsicDefinition:
    """Prefetch LANES values. An out-of-bounds `offset` is safe."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        start = _emit_element_address(context, builder, array, *args)
        for byte_offset in range(0, LANES * array.dtype.bitwidth // 8, CACHE_LINE_BYTES):
            _emit_prefetch(builder, start, INDEX_TYPE(byte_offset))

    return types.void(array, types.intp), emit


@intrinsic
def get_elements_per_prefetch(_: Any, array: Any) -> _IntrinsicDefinition:
    """Return the number of elements that one `prefetch` covers, at least one cache line."""
    count = max(LANES, 8 * CACHE_LINE_BYTES // array.dtype.bitwidth)
    return types.intp(array), lambda context, *_: context.get_constant(types.intp, count)


@intrinsic
def prefetch_byte(_: Any, array: Any, n_bytes: Any) -> _IntrinsicDefinition:
    """Prefetch the cache line at byte offset `n_bytes` of `array`."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        _emit_prefetch(builder, context.make_array(array)(context, builder, args[0]).data, args[1])

    return types.void(array, types.intp), emit


@intrinsic
def increment_opaque(_: Any, counter: Any) -> _IntrinsicDefinition:
    """Return `counter + 1`, hidden from LLVM so that it cannot unroll a short loop."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        llvm_type = args[0].type
        added = builder.add(args[0], llvm_type(1))
        return builder.asm(ir.FunctionType(llvm_type, [llvm_type]), "", "=r,0", [added], False)

    return types.intp(types.intp), emit


@intrinsic
def splat(_: Any, scalar: Any) -> _IntrinsicDefinition:
    """Repeat a scalar in every lane."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _emit_splat(builder, args[0])

    return VectorType(scalar)(scalar), emit


@intrinsic
def splat_like(_: Any, template: Any, scalar: Any) -> _IntrinsicDefinition:
    """Splat `scalar` only if `template` is a vector, so that one formula serves for both."""
    if isinstance(template, VectorType):
        return template(template, template.dtype), lambda _, builder, __, args: _emit_splat(
            builder, args[1]
        )
    return template(template, template), lambda _, builder, __, args: args[1]


@intrinsic
def get_lane_indices(_: Any) -> _IntrinsicDefinition:
    """Return 0, 1, ... LANES - 1 as int32."""
    return VectorType(types.int32)(), lambda *_: _emit_lane_indices()


@intrinsic
def convert(_: Any, value: Any, dtype: Any) -> _IntrinsicDefinition:
    """Convert to a float type, given as `np.float32`, `np.float64` or `array.dtype`."""
    source, target = value.dtype, dtype.dtype

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        if source == target:
            return args[0]
        if _is_float(value):
            cast = builder.fpext if source.bitwidth < target.bitwidth else builder.fptrunc
        else:
            cast = builder.sitofp if getattr(source, "signed", False) else builder.uitofp
        return cast(args[0], context.get_value_type(signature.return_type))

    return VectorType(target)(value, dtype), emit


@intrinsic
def fma(_: Any, a: Any, b: Any, c: Any) -> _IntrinsicDefinition:
    """Return a * b + c, fused where the processor can."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _call_llvm_intrinsic(builder, "llvm.fmuladd.{}", a, args[0].type, *args)

    return a(a, a, a), emit


@intrinsic
def sqrt(_: Any, value: Any) -> _IntrinsicDefinition:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _call_llvm_intrinsic(builder, "llvm.sqrt.{}", value, args[0].type, *args)

    return value(value), emit


@intrinsic
def where(_: Any, mask: Any, then: Any, otherwise: Any) -> _IntrinsicDefinition:
    """Return `then` in the lanes where `mask` is set, and `otherwise` in the others."""
    return then(_MASK, then, then), lambda context, builder, signature, args: builder.select(*args)


@intrinsic
def pack_mask(_: Any, mask: Any) -> _IntrinsicDefinition:
    """Return an integer whose bit i is lane i, so it is zero when no lane is set."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.zext(builder.bitcast(args[0], ir.IntType(LANES)), ir.IntType(64))

    return types.int64(_MASK), emit


@intrinsic
def count_trailing_zeros(_: Any, bits: Any) -> _IntrinsicDefinition:
    """Return the position of the lowest set bit. `bits &= bits - 1` then clears it."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.cttz(args[0], cgutils.false_bit)

    return types.int64(types.int64), emit


def _emit_comparison(builder: Any, vector: VectorType, symbol: str, a: Any, b: Any) -> Any:
    """Emit the lanewise comparison `a symbol b`. With a NaN operand, only `!=` is true."""
    if not _is_float(vector):
        compare = builder.icmp_signed if vector.dtype.signed else builder.icmp_unsigned
    else:
        compare = builder.fcmp_unordered if symbol == "!=" else builder.fcmp_ordered
    return compare(symbol, a, b)


def _make_select_emitter(symbol: str) -> Callable[..., Any]:
    """Return an emitter of `a if a symbol b else b` per lane: a minimum or a maximum."""
    return lambda builder, vector, a, b: builder.select(
        _emit_comparison(builder, vector, symbol, a, b), a, b
    )


def _make_arithmetic_emitter(name: str) -> Callable[..., Any]:
    """Return an emitter of the LLVM instruction `name`, in its `f` form for float vectors."""
    return lambda builder, vector, *args: getattr(builder, "f" * _is_float(vector) + name)(*args)


def _define_lanewise(combine: Callable[..., Any]) -> Any:
    """Return an intrinsic of two operands of one type, whose code `combine` emits."""

    def define(_: Any, a: Any, b: Any) -> _IntrinsicDefinition:
        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            return combine(builder, a, *args)

        return a(a, a), emit

    return intrinsic(define)


def _define_reduction(combine: Callable[..., Any]) -> Any:
    """Return an intrinsic that reduces a vector to a scalar by `combine`, halving each step."""

    def define(_: Any, vector: Any) -> _IntrinsicDefinition:
        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            value, width = args[0], LANES
            while width > 1:
                width //= 2
                shuffle_masks = (
                    ir.Constant(ir.VectorType(INDEX_TYPE, width), list(range(start, start + width)))
                    for start in (0, width)
                )
                halves = [
                    builder.shuffle_vector(value, value, shuffle_mask)
                    for shuffle_mask in shuffle_masks
                ]
                value = combine(builder, vector, *halves)
            return builder.extract_element(value, INDEX_TYPE(0))

        return vector.dtype(vector), emit

    return intrinsic(define)


# If either operand is NaN, these return the second. They also accept two scalar floats.
minimum, maximum = (
    _define_lanewise(_make_select_emitter("<")),
    _define_lanewise(_make_select_emitter(">")),
)
sum_lanes = _define_reduction(_make_arithmetic_emitter("add"))
min_lanes, max_lanes = (
    _define_reduction(_make_select_emitter("<")),
    _define_reduction(_make_select_emitter(">")),
)


def _define_unary(operation: Any, apply: Callable[..., Any]) -> None:
    """Register the Python `operation` with Numba for one vector, emitted by `apply`."""

    @type_callable(operation)
    def infer(_: Any) -> Any:
        return lambda a: a if isinstance(a, VectorType) else None

    @lower_builtin(operation, VectorType)
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return apply(builder, signature.args[0], *args)


def _define_binary(operation: Any, combine: Callable[..., Any], returns_mask: bool = False) -> None:
    """Register the Python `operation` with Numba for two vectors, emitted by `combine`."""

    # Lowered straight to the instruction: an @overload would compile a function for each use.
    @type_callable(operation)
    def infer(_: Any) -> Any:
        def infer_result_type(a: Any, b: Any) -> Any:
            if isinstance(a, VectorType) and a == b:
                return _MASK if returns_mask else a
            return None

        return infer_result_type

    @lower_builtin(operation, VectorType, VectorType)
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return combine(builder, signature.args[0], *args)


def _make_comparison_emitter(symbol: str) -> Callable[..., Any]:
    return lambda builder, vector, a, b: _emit_comparison(builder, vector, symbol, a, b)


_define_unary(operator.neg, _make_arithmetic_emitter("neg"))
_define_unary(
    abs, lambda builder, vector, a: _call_llvm_intrinsic(builder, "llvm.fabs.{}", vector, a.type, a)
)
for _name, _instruction in {
    "add": "add",
    "sub": "sub",
    "mul": "mul",
    "truediv": "div",
    "and": "and_",
    "or": "or_",
    "xor": "xor",
}.items():
    _define_binary(getattr(operator, f"__{_name}__"), _make_arithmetic_emitter(_instruction))
    _define_binary(getattr(operator, f"__i{_name}__"), _make_arithmetic_emitter(_instruction))
for _name, _symbol in {
    "lt": "<",
    "le": "<=",
    "gt": ">",
    "ge": ">=",
    "eq": "==",
    "ne": "!=",
}.items():
    _define_binary(getattr(operator, _name), _make_comparison_emitter(_symbol), returns_mask=True)
