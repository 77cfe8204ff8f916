"""Ctrl-C and SIGTERM, as a request to stop."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def stop_requests(on_request: Callable[[], object] | None = None) -> Iterator[threading.Event]:
    """Gives an event that Ctrl-C and SIGTERM set. They interrupt nothing, so the work stops where it is safe to.

    The earlier handlers come back at the end. Only the main thread gets signals, so on another the event stays unset.

    >>> import signal
    >>> with stop_requests() as stop:
    ...     signal.raise_signal(signal.SIGTERM)
    ...     stop.wait()
    True

    Args:
        on_request: Is also called at each signal, for code that waits on something other than the event.
    """
    requested = threading.Event()

    def handle(*_: object) -> None:
        requested.set()
        if on_request:
            on_request()

    numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    before = {number: signal.signal(number, handle) for number in numbers}
    try:
        yield requested
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
