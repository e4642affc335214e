"""The one way in which skhsn compiles a kernel."""

import hashlib
import re
from collections.abc import Callable
from functools import cache
from importlib.resources import files
from typing import Any

import numba

njit: Any = numba.njit  # its stub lacks several options

# No "nnan" or "ninf": log-probabilities need their infinities.
_OPTIONS = {"nogil": True, "fastmath": {"contract", "arcp", "nsz"}, "error_model": "numpy"}
# Parsing the modules instead would slow every start by a tenth of a second.
_IMPORT = re.compile(r"^ *(?:from|import) (skhsn[\w.]*)(?: import (\([^)]*\)|.*))?", re.MULTILINE)


def kernel(function: Callable[..., Any]) -> Any:
    """Compile on first call, without the GIL, and cache on disk where a folder is writable.

    Return at most one array: numba turns Ctrl-C into a SystemError when it boxes a tuple of them.
    """
    # numba checks only the kernel's own file, yet freezes callees and constants from others into
    # it, and pip leaves the cache behind on an upgrade. The cache's files bear this name.
    function.__qualname__ += f"_{_fingerprint(function.__module__)}"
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


def imported_modules(module: str) -> set[str]:
    """A module of skhsn, and all those that it imports, directly or through others."""
    found, pending = set(), [module]
    while pending:
        name = pending.pop()
        if name not in found and _source(name):
            found.add(name)
            for origin, members in _IMPORT.findall(_source(name)):
                pending += [origin, *(f"{origin}.{word}" for word in re.findall(r"\w+", members))]
    return found


@cache
def _fingerprint(module: str) -> str:
    sources = "".join(map(_source, sorted(imported_modules(module))))
    return hashlib.sha256(sources.encode()).hexdigest()[:12]


@cache
def _source(name: str) -> str:
    """Empty if `name` is not a module of skhsn."""
    path = name.partition(".")[2].replace(".", "/")
    for file in (files("skhsn") / f"{path}.py", files("skhsn") / path / "__init__.py"):
        if file.is_file():
            return file.read_text("utf-8")
    return ""
