"""How slow work leaves the thread that owns the logs.

`Steps` is a generator. Its own code runs on the owning thread and may touch any log. What it yields
may run on any thread, touches files only, and never raises: its outcome surfaces in the generator.
"""

from collections.abc import Callable, Generator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeAlias, TypeVar

from emberlog_common.errors import EmberlogError

_THREADS = 8

T = TypeVar("T")
Work: TypeAlias = Callable[[], None]
Steps: TypeAlias = Generator[Work, None, None]


def off_loop(function: Callable[..., T], *arguments: object) -> Generator[Work, None, T]:
    outcome: Future[T] = Future()

    def work() -> None:
        try:
            outcome.set_result(function(*arguments))
        except Exception as error:
            outcome.set_exception(error)

    yield work
    return outcome.result(timeout=0)


def run_steps(steps: Steps) -> None:
    """Runs all the work in this thread, for callers with no event loop to keep free."""
    for work in steps:
        work()


def run_side_by_side(pending: list[Steps]) -> list[EmberlogError]:
    """Run them all to their ends, their slow work overlapping. Returns the errors of those that failed."""
    errors: list[EmberlogError] = []
    while pending:
        started: dict[Steps, Work] = {}
        for steps in pending:
            try:
                if work := next(steps, None):
                    started[steps] = work
            except EmberlogError as error:
                errors.append(error)
        with ThreadPoolExecutor(_THREADS) as threads:
            for work in started.values():
                try:
                    threads.submit(work)
                except RuntimeError:  # the interpreter is exiting, and starts no more threads
                    work()
        pending = list(started)
    return errors
