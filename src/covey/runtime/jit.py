"""The `kernel` decorator, which owns all Numba compile options."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, Literal, cast, overload

import numba
from numba.extending import register_jitable

from covey.runtime.jit_cache import KernelCache


@overload
def kernel[Function: Callable[..., Any]](function: Function, /) -> Function: ...
@overload
def kernel[Function: Callable[..., Any]](
    *, inner: bool | Literal["inline"] = False, reassociate: bool = False
) -> Callable[[Function], Function]: ...
def kernel[Function: Callable[..., Any]](
    function: Function | None = None,
    /,
    *,
    inner: bool | Literal["inline"] = False,
    reassociate: bool = False,
) -> Function | Callable[[Function], Function]:
    """Compile a function on its first call. It runs without the GIL.

    A kernel neither allocates nor returns arrays: its caller passes scratch space and outputs. That
    removes reference counting, which is slow to compile and contended between threads.

    Parameters
    ----------
    inner : bool or "inline"
        The function is for other kernels to call. It gets no Python wrapper, which is much of the
        compile time, and it runs uncompiled when Python calls it. "inline" forces it into its
        callers, as functions of SIMD vectors need.
    reassociate : bool
        Let sums be reordered and fused, so that they vectorize. NaN and infinity still work.
    """
    options = {
        "error_model": "numpy",
        "fastmath": {"reassoc", "contract"} if reassociate else False,
        "no_cfunc_wrapper": True,
        "_nrt": False,
    }

    def decorate(function: Function) -> Function:
        if inner:
            return cast(
                Function, register_jitable(forceinline=inner == "inline", **options)(function)
            )
        compiled = numba.njit(nogil=True, **options)(function)  # noqa: TID251
        with suppress(RuntimeError):  # No cache directory is writable: compile in memory.
            compiled._cache = KernelCache(function)
        return cast(Function, compiled)

    return decorate if function is None else decorate(function)
