"""A model limits BLAS while it works, and leaves the process as it found it."""

import multiprocessing
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, nullcontext
from types import SimpleNamespace

import pytest
from joblib import parallel_config
from sklearn.model_selection import GridSearchCV
from threadpoolctl import ThreadpoolController, threadpool_limits

from skhsn import BMp
from skhsn.datasets import make_prototypes
from skhsn.estimators import threads
from skhsn.estimators.threads import single_threaded_blas

BLAS = ThreadpoolController().select(user_api="blas")


def n_threads():
    return {lib.num_threads for lib in BLAS.lib_controllers}


@pytest.fixture(autouse=True)
def three_threads():
    """Set from a thread that ends, since a living one may keep others from changing the limit."""
    if not BLAS.lib_controllers:
        pytest.skip("threadpoolctl cannot control this BLAS")
    with ThreadPoolExecutor(1) as pool:
        limits = pool.submit(BLAS.limit, limits=3).result()
    with ThreadPoolExecutor(1) as pool:
        if pool.submit(n_threads).result() == {3}:
            yield
        else:
            pytest.skip("this BLAS has no limit for the whole process")
    with limits:
        pass


class Worker:
    """A thread that stays alive, and enters and leaves when told to."""

    def __init__(self):
        self.pool, self.stack = ThreadPoolExecutor(1), ExitStack()

    def run(self, function, *args):
        return self.pool.submit(function, *args).result()

    def enter(self):
        self.run(self.stack.enter_context, single_threaded_blas())

    def leave(self):
        self.run(self.stack.close)


@pytest.fixture
def workers():
    pair = Worker(), Worker()
    yield pair
    for worker in pair:
        worker.leave()
        worker.pool.shutdown()


@pytest.mark.parametrize("first_out", [0, 1])
def test_the_last_to_leave_lifts_the_limit(workers, first_out):
    for worker in workers:
        worker.enter()
    workers[first_out].leave()
    assert n_threads() == {1}
    workers[1 - first_out].leave()
    assert n_threads() == {3}
    with threadpool_limits(2):  # no worker has kept control
        assert n_threads() == {2}


def test_a_threaded_search_gives_the_threads_back():
    search = GridSearchCV(BMp(random_state=0), {"max_iter": [1, 4, 16]}, cv=2, n_jobs=2)
    with parallel_config(backend="threading"):
        search.fit(make_prototypes(60, random_state=0))
    assert n_threads() == {3}


def test_a_users_limit_survives_nesting_and_errors():
    with threadpool_limits(2):
        with pytest.raises(KeyError), single_threaded_blas():
            with single_threaded_blas():
                pass
            assert n_threads() == {1}
            raise KeyError
        assert n_threads() == {2}
    assert n_threads() == {3}


def test_a_users_limit_that_ends_during_a_fit_does_not_come_back(workers):
    with threadpool_limits(2):
        workers[0].enter()
    workers[0].leave()
    assert n_threads() == {3}


def test_each_thread_lifts_a_limit_of_its_own(workers, monkeypatch):
    class PerThread(threading.local):
        num_threads = 4

        def set_num_threads(self, count):
            self.num_threads = count

    lib = PerThread()
    controller = SimpleNamespace(lib_controllers=[lib], limit=lambda limits: nullcontext())
    monkeypatch.setattr(threads, "_blas", lambda: controller)

    def seen():
        return [worker.run(getattr, lib, "num_threads") for worker in workers]

    workers[1].run(lib.set_num_threads, 2)
    for worker in workers:
        worker.enter()
    assert seen() == [1, 1]
    workers[0].leave()
    assert seen() == [4, 1]
    workers[1].leave()
    assert seen() == [4, 2]


def check_child():
    assert n_threads() == {3}
    with single_threaded_blas():
        assert n_threads() == {1}
    assert n_threads() == {3}


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
def test_a_child_forked_during_a_fit_has_its_threads(workers):
    workers[0].enter()
    child = multiprocessing.get_context("fork").Process(target=check_child, daemon=True)
    child.start()
    child.join(60)
    assert child.exitcode == 0
    assert n_threads() == {1}
