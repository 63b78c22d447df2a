import threading
from contextlib import closing
from types import SimpleNamespace

import pytest
import scipy.linalg  # noqa: F401  # Loads the BLAS libraries of NumPy and SciPy.
from threadpoolctl import ThreadpoolController

from pipeseer.execution.local import LocalExecutor
from pipeseer.runtime import threads
from pipeseer.runtime.threads import create_thread_pool, limit_blas_threads


class PerThreadLibrary(threading.local):
    """A BLAS library whose limit applies only to the thread that sets it."""

    num_threads = 8

    def __init__(self, internal_api, threading_layer):
        self.internal_api, self.threading_layer = internal_api, threading_layer

    def set_num_threads(self, num_threads):
        self.num_threads = num_threads


@pytest.fixture(params=[("mkl", "intel"), ("openblas", "openmp")], ids=["mkl", "openmp"])
def library(request, monkeypatch):
    library = PerThreadLibrary(*request.param)
    monkeypatch.setattr(threads, "_list_blas_libraries", lambda: [library])
    return library


def test_last_of_overlapping_users_restores_the_process_wide_limit():
    def get_thread_counts():
        return {library["num_threads"] for library in blas.info()}

    blas = ThreadpoolController().select(user_api="blas")
    with blas.limit(limits=2):
        first, second = limit_blas_threads(), limit_blas_threads()
        first.__enter__()
        second.__enter__()
        first.__exit__(None, None, None)
        during = get_thread_counts()
        second.__exit__(None, None, None)
        assert (during, get_thread_counts()) == ({1}, {2})


def test_per_thread_limit_is_set_and_restored_in_each_overlapping_thread(library):
    context = limit_blas_threads()
    with create_thread_pool(1) as other_thread:
        other_thread.submit(library.set_num_threads, 4).result()
        with limit_blas_threads():
            other_thread.submit(context.__enter__).result()
            assert library.num_threads == 1
        assert library.num_threads == 8
        assert other_thread.submit(lambda: library.num_threads).result() == 1
        other_thread.submit(context.__exit__, None, None, None).result()
        assert other_thread.submit(lambda: library.num_threads).result() == 4


def test_per_thread_limit_applies_in_thread_pools(library):
    with limit_blas_threads(), create_thread_pool(2) as pool:
        assert set(pool.map(lambda _: library.num_threads, range(4))) == {1}


def test_per_thread_limit_applies_in_executor_threads(library):
    handler = SimpleNamespace(run_job=lambda *args: library.num_threads)
    with closing(LocalExecutor(handler, 1, 1e9)) as executor:
        assert executor.submit(None).result(60) == 1
