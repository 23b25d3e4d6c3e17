"""How the event loop's functions are compiled."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

Function = TypeVar("Function", bound=Callable[..., Any])

# These functions allocate nothing, so their arrays need no reference counts.
OPTIONS: dict[str, Any] = {"error_model": "numpy", "forceinline": True, "_nrt": False}


def compiled(function: Function) -> Function:
    """Compile a function into its callers."""
    return cast(Function, numba.njit(**OPTIONS)(function))


def entry_point(function: Function) -> Function:
    """Compile a function that Python calls, and keep it on disk with all that it calls.

    Numba checks a cached function against its own file only. Caching the callees too would mix old code
    with new after an update.
    """
    return cast(Function, numba.njit(cache=True, **OPTIONS)(function))
