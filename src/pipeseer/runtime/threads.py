"""Limit BLAS to one thread during training and prediction, then restore the user's setting.

The scope of a limit depends on the build. With MKL, and with OpenBLAS on OpenMP, it applies only to
the thread that sets it. With other builds it applies to the whole process.
"""

import sys
import threading
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache

from threadpoolctl import LibController, ThreadpoolController

type _ThreadCounts = list[tuple[LibController, int]]


class _ProcessWideLimit:
    """A reference-counted limit: the last of several overlapping users restores the setting."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._user_count = 0
        self._original_counts: _ThreadCounts = []

    def __enter__(self) -> None:
        with self._lock:
            if not self._user_count:
                self._original_counts = _set_one_thread(_find_blas_libraries(per_thread=False))
            self._user_count += 1

    def __exit__(self, *exc_info: object) -> None:
        with self._lock:
            self._user_count -= 1
            if not self._user_count:
                _set_thread_counts(self._original_counts)


_PROCESS_WIDE_LIMIT = _ProcessWideLimit()


@contextmanager
def limit_blas_threads() -> Iterator[None]:
    """Limit BLAS calls from this thread, and from any `create_thread_pool`, to one thread."""
    with _PROCESS_WIDE_LIMIT:
        original_counts = _limit_current_thread()
        try:
            yield
        finally:
            _set_thread_counts(original_counts)


def create_thread_pool(thread_count: int) -> ThreadPoolExecutor:
    """Return a pool for use inside `limit_blas_threads`, whose threads obey that limit."""
    return ThreadPoolExecutor(thread_count, "pipeseer", initializer=_limit_current_thread)


def _limit_current_thread() -> _ThreadCounts:
    return _set_one_thread(_find_blas_libraries(per_thread=True))


def _set_one_thread(libraries: Iterable[LibController]) -> _ThreadCounts:
    original_counts = [(library, library.num_threads) for library in libraries]
    _set_thread_counts([(library, 1) for library, _ in original_counts])
    return original_counts


def _set_thread_counts(thread_counts: _ThreadCounts) -> None:
    for library, thread_count in thread_counts:
        library.set_num_threads(thread_count)
        # threadpoolctl ignores OpenBLAS calls from other threads until this one releases control.
        if hasattr(library, "clear_controlling_thread"):
            library.clear_controlling_thread()


def _find_blas_libraries(per_thread: bool) -> list[LibController]:
    return [library for library in _list_blas_libraries() if _is_per_thread(library) == per_thread]


@cache
def _list_blas_libraries() -> list[LibController]:
    return ThreadpoolController().select(user_api="blas").lib_controllers


def _is_per_thread(library: LibController) -> bool:
    # threadpoolctl can probe the scope, but only by changing the limit under running threads.
    if library.internal_api == "openblas":
        # The thread count of Visual C++'s OpenMP is process-wide.
        return library.threading_layer == "openmp" and sys.platform != "win32"
    return library.internal_api == "mkl"
