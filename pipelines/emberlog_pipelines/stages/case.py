"""Where a record stands with the checks that wait or require others. All this is stored, so new fields go last."""

from typing import Literal

import msgspec

from emberlog_pipelines.api.verdicts import Finding
from emberlog_pipelines.state.clock import RecordPosition, Timed

WaitKind = Literal["event", "call", "decision"]


class Answer(Timed, omit_defaults=True):
    """What ends a wait. A tick is for no record: it passes the deadlines before its position's timestamp."""

    kind: Literal["event", "call", "decision", "deadline", "tick"]
    origin: RecordPosition | None = None  # the record's
    route: int | None = None
    check: str = ""
    found: Finding | None = None  # a call has none if its check is no longer async
    event: bytes = b""


class Wait(msgspec.Struct, array_like=True, frozen=True, gc=False):
    check: str
    kind: WaitKind
    since: int
    until: int | None = None


class Case(msgspec.Struct, array_like=True, omit_defaults=True, gc=False):
    time: int  # the record's timestamp, or the time of its latest answer: a new wait starts then
    checks: list[str]  # those that have yet to publish their verdicts; one that is added later is not among them
    todo: list[str]  # those that have not started, or were cut short; they give no verdict unless they start
    route: int = 0  # chooses the bucket in which it waits, whatever the plan becomes
    pool: str | None = None
    waits: list[Wait] = []
    answers: dict[str, Answer] = {}  # by check: those that came before their wait, and events that raised
    withheld: list[Finding] = []  # Spark runs column validators for all records; these count once the check starts
    counted_errors: list[str] = []  # the checks whose errors are in the error rate already
    has_waited: bool = False
    is_decided: bool = False  # it has its status, so only shadow checks go on
    is_circling: bool = False  # it is on its way through the topic of retries, to a keyed or a frame validator

    @property
    def unjudged(self) -> list[str]:
        return self.todo + [wait.check for wait in self.waits]

    def is_ready(self, requirements: tuple[str, ...], findings: list[Finding]) -> bool:
        """A warning counts as a pass."""
        if not requirements:
            return True
        objecting = [found.check for found in findings if found.result not in ("PASS", "WARN")]
        return {*self.unjudged, *objecting}.isdisjoint(requirements)

    def start(self, check: str, findings: list[Finding]) -> None:
        self.todo.remove(check)
        findings += (found for found in self.withheld if found.check == check)
