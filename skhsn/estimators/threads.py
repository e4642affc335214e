"""Keep BLAS on one thread while a model works.

The matrices are small, so more threads only compete with a search's other workers, and results
would depend on their number.

Most builds of BLAS have one limit for the whole process, which the last caller to leave lifts.
MKL and OpenMP builds may have one for each thread, which that thread must lift itself.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from threading import RLock, get_ident

from threadpoolctl import LibController, ThreadpoolController

_lock = RLock()
_callers: list[int] = []  # the thread of each call in progress
_original: dict[LibController, int] = {}
_per_thread: set[LibController] = set()


@contextmanager
def single_threaded_blas() -> Iterator[None]:
    """Calls may nest, overlap in several threads, and end in any order."""
    with _lock:
        found = {lib: n for lib in _blas().lib_controllers if (n := lib.num_threads or 1) > 1}
        if _callers:  # an earlier caller's limit has not reached this thread
            _per_thread.update(found)
        _original.update(found)
        _set_threads(dict.fromkeys(found, 1))
        _callers.append(get_ident())
    try:
        yield
    finally:
        with _lock:
            _callers.remove(get_ident())
            _lift({lib: n for lib, n in found.items() if lib in _per_thread})
            _lift_if_idle()


@cache
def _blas() -> ThreadpoolController:
    """Kept, because finding the loaded libraries takes milliseconds."""
    return ThreadpoolController().select(user_api="blas")


def _set_threads(counts: dict[LibController, int]) -> None:
    for lib, count in counts.items():
        lib.set_num_threads(count)
    if counts:
        # threadpoolctl now ignores other threads' settings, until this one leaves a `with` block.
        with _blas().limit(limits=None):
            pass


def _lift(counts: dict[LibController, int]) -> None:
    """Any limit other than 1 was set by the user in the meantime, and stays."""
    _set_threads({lib: count for lib, count in counts.items() if lib.num_threads == 1})


def _lift_if_idle() -> None:
    if not _callers:
        _lift({lib: count for lib, count in _original.items() if lib not in _per_thread})
        _original.clear()
        _per_thread.clear()


def _forget_other_threads() -> None:
    """They do not survive a fork, so the child would wait for ever for them to leave."""
    _callers[:] = [caller for caller in _callers if caller == get_ident()]
    _lift_if_idle()
    _lock.release()


if hasattr(os, "register_at_fork"):  # Windows has no fork
    os.register_at_fork(
        before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_forget_other_threads
    )
