"""Interrupts a validator's call that has run past its time limit. Only a process's main thread can be interrupted."""

import signal
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from traceback import walk_stack
from types import FrameType

from emberlog_pipelines.stages.calling_kernel import Caller, Overdue
from emberlog_pipelines.stages.inputs import Decoders
from emberlog_pipelines.state.store import BufferedStore

_SOON = 0.1  # seconds
# User code calls these for a table or a look-up. Cutting one short would leave half an answer in a socket.
_UNINTERRUPTIBLE = (BufferedStore.get.__code__, Decoders.decode.__code__)


@contextmanager
def time_limits(callers: Sequence[Caller], shortest: float) -> Iterator[None]:
    """`callers` may grow while the block runs. A signal can cut a system call short, so there are as few as can be."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return

    def look(_: int, frame: FrameType | None) -> None:
        left = min([shortest, *(each.seconds_left() for each in callers)])
        signal.setitimer(signal.ITIMER_REAL, left if left > 0 else _SOON)  # user code may swallow the exception
        if left <= 0 and not any(each.f_code in _UNINTERRUPTIBLE for each, _ in walk_stack(frame)):
            raise Overdue

    handler = signal.signal(signal.SIGALRM, look)
    timer = signal.setitimer(signal.ITIMER_REAL, shortest)
    try:
        yield
    finally:
        signal.signal(signal.SIGALRM, signal.SIG_IGN)  # or `look` could set the timer once more
        signal.setitimer(signal.ITIMER_REAL, *timer)
        signal.signal(signal.SIGALRM, handler)
