"""Finds out why a query failed, and whether it is worth starting again.

All that Spark carries from a failed Python process to the driver is the text of its traceback. So a `FinalError` on
its way into Spark adds a note to that text: one plain sentence that says so, and repeats its message. The decision
rests on that note alone. Emberlog's own errors and messages never show it.
"""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from emberlog_common.errors import FinalError

_NOTE = "Trying again will not help: "
# A note counts only if it repeats the message above it, so a message that quotes the sentence is not taken for one.
_NOTED_MESSAGE = re.compile(rf"^[\w.<>]+: (.+)\n(?:.*\n)*?{_NOTE}\1$", re.MULTILINE)
_LAST_EXCEPTION = re.compile(r"^(?:: )?(?:\w+\.)*(\w*(?:Error|Exception): .+)$", re.MULTILINE)
_TRACEBACK = "Traceback (most recent call last):"


class Cause(NamedTuple):
    message: str  # one line
    is_final: bool


def root_cause(failure: BaseException) -> Cause:
    from emberlog_connectors.spark_internals.jvm import with_causes

    for each in with_causes(failure):
        # Of a chain of Python exceptions, the last is the one that was not handled.
        if noted := _NOTED_MESSAGE.search(str(each).rpartition(_TRACEBACK)[2]):
            return Cause(noted[1], is_final=True)
    report = str(failure).split("JVM stacktrace:")[0]
    lines = _LAST_EXCEPTION.findall(report)[-1:] or report.strip().splitlines() or ["no reason was given"]
    return Cause(lines[0], is_final=False)


def note_every_final_error() -> None:
    """A worker calls this, because there any error that is not handled goes to Spark."""
    FinalError.__notes__ = property(lambda error: [_note_for(error)])  # type: ignore[assignment]


@contextmanager
def noting_final_errors() -> Iterator[None]:
    """Wraps a function that Spark calls on the driver, such as that of `foreachBatch`."""
    try:
        yield
    except FinalError as error:
        error.add_note(_note_for(error))
        raise


def _note_for(error: FinalError) -> str:
    return _NOTE + str(error).partition("\n")[0]
