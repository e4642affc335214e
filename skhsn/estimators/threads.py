"""Keep BLAS on one thread while a model works.

The matrices are small, so more threads only compete with a search's other workers, and results
would depend on their number.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from threading import Lock

from threadpoolctl import ThreadpoolController

_controller = cache(ThreadpoolController)
_lock, _limit, _n_users = Lock(), ExitStack(), 0


@contextmanager
def single_threaded_blas() -> Iterator[None]:
    """The limit is process-wide, so only the last thread to leave lifts it."""
    global _n_users
    with _lock:
        if not _n_users:
            _limit.enter_context(_controller().limit(limits=1, user_api="blas"))
        _n_users += 1
    try:
        yield
    finally:
        with _lock:
            _n_users -= 1
            if not _n_users:
                _limit.close()
