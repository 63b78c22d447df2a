"""Turn the first Ctrl-C into a request to stop."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def defer_interrupt(on_interrupt: Callable[[], None]) -> Iterator[None]:
    """Call `on_interrupt` at the first SIGINT. A second one raises `KeyboardInterrupt`.

    An exception could leave the loop's state inconsistent, or be lost in a model's destructor. A
    handler that the application has installed is left in place.
    """

    def handle_signal(*_: object) -> None:
        on_interrupt()
        signal.signal(signal.SIGINT, signal.default_int_handler)

    can_install = (
        threading.current_thread() is threading.main_thread()
        and signal.getsignal(signal.SIGINT) is signal.default_int_handler
    )
    if can_install:
        signal.signal(signal.SIGINT, handle_signal)
    try:
        yield
    finally:
        if can_install:
            signal.signal(signal.SIGINT, signal.default_int_handler)
