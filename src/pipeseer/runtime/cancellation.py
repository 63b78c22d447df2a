"""Cooperative cancellation, for loops that can outlast a deadline within one training stage."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_CANCELLATION_CHECK: ContextVar[Callable[[], object]] = ContextVar("check", default=bool)


def check_cancellation() -> None:
    """Call this thread's check, which raises if the current job must stop."""
    _CANCELLATION_CHECK.get()()


@contextmanager
def use_cancellation_check(check: Callable[[], object]) -> Iterator[None]:
    token = _CANCELLATION_CHECK.set(check)
    try:
        yield
    finally:
        _CANCELLATION_CHECK.reset(token)
