"""The one way in which skhsn compiles a kernel."""

from collections.abc import Callable
from typing import Any

import numba

njit: Any = numba.njit  # its stub lacks several options

# No "nnan" or "ninf": log-probabilities need their infinities.
_OPTIONS = {"nogil": True, "fastmath": {"contract", "arcp", "nsz"}, "error_model": "numpy"}


def kernel(function: Callable[..., Any]) -> Any:
    """Compile on first call, without the GIL, and cache on disk where a folder is writable.

    Return at most one array: numba turns Ctrl-C into a SystemError when it boxes a tuple of them.
    """
    try:
        return njit(cache=True, no_cfunc_wrapper=True, **_OPTIONS)(function)
    except RuntimeError:  # numba's answer to a read-only install with no writable home
        return njit(**_OPTIONS)(function)


def inline(function: Callable[..., Any]) -> Any:
    """Compile a helper that only kernels call, and that LLVM merges into them.

    Helpers may not allocate or return arrays: they run without reference counting, whose atomic
    instructions would otherwise cost more than a small helper's own work.
    """
    return njit(
        forceinline=True, no_cpython_wrapper=True, no_cfunc_wrapper=True, _nrt=False, **_OPTIONS
    )(function)
