"""How the event loop's functions are compiled."""

from collections.abc import Callable
from hashlib import sha256
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.extending import register_jitable

Function = TypeVar("Function", bound=Callable[..., Any])
MODELS = Path(__file__).parents[1]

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


def _source_digest(package: str) -> str:
    """Of all that a loop in this package of `models` may compile in."""
    files = [Path(__file__), MODELS / "network/max_min.py", *sorted((MODELS / package).rglob("*.py"))]
    return sha256(b"".join(file.read_bytes() for file in files)).hexdigest()[:12]


def entry_point(function: Function) -> Function:
    """Compile a function that Python calls, and keep it on disk with all that it calls.

    Numba checks a cached function against its own file only, and would run old callees after an update.
    So their digest goes into the name under which it is kept.
    """
    function.__qualname__ += "_" + _source_digest(function.__module__.split(".")[2])
    options: dict[str, Any] = OPTIONS | {"no_cfunc_wrapper": True}
    return cast(Function, numba.njit(cache=True, **options)(function))
