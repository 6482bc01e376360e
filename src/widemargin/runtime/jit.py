"""The project's Numba decorators."""

from collections.abc import Callable
from typing import Any, TypeVar

from numba import njit
from numba.extending import register_jitable

from widemargin.runtime.garbage import collection_paused

Function = TypeVar("Function", bound=Callable[..., Any])

# No fastmath: results must not depend on how the compiler reorders sums. See simd.py.
_OPTIONS = {"error_model": "numpy", "no_cfunc_wrapper": True}


def jit(function: Function, nogil: bool = True, inline: str = "never") -> Function:
    """Compile on first call, and keep the code on disk for later processes."""
    try:
        compiled = njit(cache=True, nogil=nogil, inline=inline, **_OPTIONS)(function)
    except RuntimeError:  # Numba found no folder that it can write to
        compiled = njit(nogil=nogil, inline=inline, **_OPTIONS)(function)
    compiled.compile = collection_paused()(compiled.compile)
    return compiled


def brief_jit(function: Function) -> Function:
    """As `jit`, for a call so short that getting the GIL back would take longer."""
    return jit(function, nogil=False)


def inlined_jit(function: Function) -> Function:
    """As `jit`, but compiled callers take in its source.

    Numba optimises a function again with all that it calls, so each level of calls costs seconds.
    """
    return jit(function, inline="always")


def helper(function: Function) -> Function:
    """Compile to be inlined into other compiled code. Python cannot call the result."""
    return njit(no_cpython_wrapper=True, forceinline=True, **_OPTIONS)(function)


def bilingual(function: Function) -> Function:
    """Plain Python when Python calls it, and a `helper` to compiled code."""
    return register_jitable(forceinline=True, **_OPTIONS)(function)


def borrowing_helper(function: Function) -> Function:
    """A `helper` that makes and returns no array, and so can skip counting references.

    Numba fails to prune those atomic counts around branches, at about 40 ns a call.
    """
    return njit(no_cpython_wrapper=True, forceinline=True, _nrt=False, **_OPTIONS)(function)
