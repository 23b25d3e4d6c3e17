"""How the event loop's functions are compiled."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
from numba.extending import register_jitable

Function = TypeVar("Function", bound=Callable[..., Any])

# These functions allocate nothing, so their arrays need no reference counts.
OPTIONS: dict[str, Any] = {"error_model": "numpy", "forceinline": True, "_nrt": False}


def compiled(function: Function) -> Function:
    """Compile a function into its callers."""
    return cast(Function, numba.njit(**OPTIONS)(function))


def called(function: Function) -> Function:
    """Compile a function for compiled callers, but not into them, which keeps a large loop quick to build."""
    return register_jitable(**OPTIONS | {"forceinline": False})(function)


def inlined(function: Function) -> Function:
    """For a function with one caller and many callees, all of which `called` would build once more."""
    return cast(Function, numba.njit(inline="always", **OPTIONS)(function))


def entry_point(function: Function) -> Function:
    """Compile a function that Python calls, and keep it on disk with all that it calls.

    Numba checks a cached function against its own file only. Caching the callees too would mix old code
    with new after an update.
    """
    options: dict[str, Any] = OPTIONS | {"no_cfunc_wrapper": True}
    return cast(Function, numba.njit(cache=True, **options)(function))
