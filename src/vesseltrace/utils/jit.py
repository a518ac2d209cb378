"""The numba decorator that all compiled kernels use."""

from collections.abc import Callable
from typing import Any

import numba


def njit(*, cache: bool = False, **options: Any) -> Callable[[Callable[..., Any]], Any]:
    """Return a `numba.njit` decorator that compiles in memory if no cache directory is writable."""

    def compile_function(function: Callable[..., Any]) -> Any:
        try:
            return numba.njit(cache=cache, **options)(function)
        except RuntimeError:  # numba raises this on decoration if it finds no cache directory
            return numba.njit(**options)(function)

    return compile_function
