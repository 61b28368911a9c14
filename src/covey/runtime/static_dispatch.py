"""Compile-time method lookup for kernels."""

from collections.abc import Callable
from typing import Any

from numba.extending import intrinsic


def make_static_method_getter(name: str) -> Callable[[Any], Any]:
    """Return an intrinsic that looks up the static method `name` on a named tuple's class.

    The lookup happens at compile time, so a kernel contains the code of only one metric.
    """

    def define_intrinsic(typing_context: Any, tuple_type: Any) -> tuple[Any, Callable[..., Any]]:
        method = typing_context.resolve_value_type(getattr(tuple_type.instance_class, name))
        return method(tuple_type), lambda context, *_: context.get_dummy_value()

    return intrinsic(define_intrinsic)
