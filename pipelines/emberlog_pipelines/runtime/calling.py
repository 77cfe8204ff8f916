"""Runs an async check's calls in an event loop of its own, so that a check that blocks holds up no other."""

import asyncio
import threading
import time
from collections.abc import Sequence
from concurrent.futures import Future
from typing import Any

from emberlog_pipelines.api.calls import AsyncCheck
from emberlog_pipelines.api.validators import Check
from emberlog_pipelines.api.verdicts import Finding, error
from emberlog_pipelines.stages.inputs import Decoders, ObjectCache
from emberlog_pipelines.stages.unfinished import UnfinishedRecord
from emberlog_pipelines.stages.waiting.formats import LoggedAnswer

# A loop that runs nothing for this long past the check's time limit is given up.
_GRACE_SECONDS = 10


class CallLoop:
    """The check's `setup` has run when this is made. Use it from one thread at a time."""

    def __init__(self, validator: Check, decoders: Decoders) -> None:
        self._validator, self._objects = validator, ObjectCache(decoders)
        self._open: dict[Future[Finding], Any] = {}  # each call's record
        self._start()

    def submit(self, requests: Sequence[UnfinishedRecord]) -> list[Future[Finding]]:
        self._objects.clear()
        self._objects.load((each.origin, each.value) for each in requests)
        return [self._submit(Future(), self._objects.get(each.origin, each.value)) for each in requests]

    def watch(self) -> None:
        """Call it often. A check that blocks can't be interrupted, so its calls fail and the rest get a new loop."""
        self._open = {answer: record for answer, record in self._open.items() if not answer.done()}
        if self._pulse.is_set():
            self._pulse.clear()
            self._loop.call_soon_threadsafe(self._pulse.set)
            self._pulse_sent = time.monotonic()
        elif time.monotonic() - self._pulse_sent > self.check.policy.timeout.total_seconds() + _GRACE_SECONDS:
            self.close()
            self._start()
            blocked = TimeoutError("a call blocked the check's event loop: await what takes time")
            for answer, record in list(self._open.items()):
                if answer.running():
                    answer.set_result(self.check.give_up(error(blocked)))
                elif not answer.done():
                    self._submit(answer, record)

    def close(self) -> None:
        self._closed.set()
        self._loop.call_soon_threadsafe(self._end.set)

    def _start(self) -> None:
        self.check, self._loop = AsyncCheck(self._validator), asyncio.new_event_loop()
        self._slots, self._end = asyncio.Semaphore(self.check.policy.concurrency), asyncio.Event()
        self._closed, self._pulse, self._pulse_sent = threading.Event(), threading.Event(), 0.0
        self._pulse.set()
        name = f"emberlog-calls-{self.check.name}"
        threading.Thread(target=_run_until, args=(self._loop, self._end), name=name, daemon=True).start()
        try:
            asyncio.run_coroutine_threadsafe(self.check.setup(), self._loop).result()
        except BaseException:
            self.close()
            raise

    def _submit(self, answer: Future[Finding], record: Any) -> Future[Finding]:
        check, slots, closed = self.check, self._slots, self._closed

        async def call() -> None:
            async with slots:
                if not closed.is_set() and answer.set_running_or_notify_cancel():
                    try:
                        found = await check.call(record)
                    except BaseException as cause:  # user code may cancel its own task
                        found = check.give_up(error(RuntimeError(f"the check raised {cause!r}")))
                    if not closed.is_set():
                        answer.set_result(found)

        self._open[answer] = record
        asyncio.run_coroutine_threadsafe(call(), self._loop)
        return answer


def _run_until(loop: asyncio.AbstractEventLoop, end: asyncio.Event) -> None:
    with asyncio.Runner(loop_factory=lambda: loop) as runner:
        runner.run(end.wait())


def answer_to(request: UnfinishedRecord, check: str, found: Finding | None) -> bytes:
    route = request.case.route if request.case else 0
    return LoggedAnswer(kind="call", origin=request.origin, route=route, findings={check: found}).encode()
