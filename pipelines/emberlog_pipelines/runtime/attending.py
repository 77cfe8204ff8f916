"""What the driver does for waiting records, beside the query: it writes ticks, and makes the calls of async checks.

Both are answers in the log, of which a repeat changes nothing. So each is written at least once, with no transaction.
"""

import logging
import threading
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager
from typing import Self

from emberlog_common import logs
from emberlog_common.clock import wall_clock_ms
from emberlog_common.errors import EmberlogError, FinalError
from emberlog_common.kafka.client import reading, writing
from emberlog_common.kafka.client.cluster import Cluster, TopicPartition
from emberlog_common.kafka.connection import Connection
from emberlog_connectors.source.progress import Offsets
from emberlog_pipelines.api.validators import Check, is_async
from emberlog_pipelines.api.verdicts import Finding
from emberlog_pipelines.planning.plan import Plan
from emberlog_pipelines.runtime.calling import CallLoop, answer_to
from emberlog_pipelines.runtime.history import History, OwnTopic
from emberlog_pipelines.stages.inputs import Decoders
from emberlog_pipelines.stages.unfinished import UnfinishedRecord
from emberlog_pipelines.stages.waiting.formats import AgendaEntry, LoggedAnswer

_IDLE_SECONDS, _BUSY_SECONDS = 0.25, 0.05
_SECONDS_BETWEEN_MARKS = 1
_QUEUED_CALLS = 1000  # beyond those that run


def _ends(cluster: Cluster, partitions: Sequence[TopicPartition], *, committed: bool = True) -> Offsets:
    return cluster.retrying(lambda: reading.list_offsets(cluster, dict.fromkeys(partitions, reading.LATEST), committed))


class _Ticker:
    def __init__(self, plan: Plan, cluster: Cluster) -> None:
        self._plan, self._cluster = plan, cluster
        self._feeds = [each.feed.topic for each in plan.awaiting if each.severity != "shadow"]
        self.alarms: dict[bytes, int] = {}  # those that no tick has answered yet
        self._pending: tuple[int, Offsets] | None = None  # a tick, and the ends that must be committed before it

    def step(self, now: int) -> bool:
        """An event in an open transaction may have been logged in time, so a tick waits for that to end."""
        if self._pending is None and any(deadline < now for deadline in self.alarms.values()):
            topics = self._cluster.retrying(lambda: self._cluster.topics(self._feeds))
            partitions = [TopicPartition(name, index) for name, topic in topics.items() for index in topic.leaders]
            self._pending = now, _ends(self._cluster, partitions, committed=False)
            self.alarms = {bucket: deadline for bucket, deadline in self.alarms.items() if deadline >= now}
        if self._pending:
            at, needed = self._pending
            if all(end >= needed[each] for each, end in _ends(self._cluster, list(needed)).items()):
                writing.append(
                    self._cluster, self._plan.topics.answers, [(None, LoggedAnswer(kind="tick", time=at).encode())]
                )
                self._pending = None
        return self._pending is not None


class _Calls:
    """One check's topic of calls. With no `loop` the check is no longer async, and each call is withdrawn."""

    def __init__(self, plan: Plan, cluster: Cluster, check: str, loop: CallLoop | None, start: int) -> None:
        self._topics, self._cluster, self._check, self.loop = plan.topics, cluster, check, loop
        self.partition = TopicPartition(plan.topics.calls(check), 0)
        self._topic = OwnTopic(cluster.connection, self.partition.topic)
        self._next, self._marked, self._marked_at = start, -1, 0.0
        self._open: dict[int, tuple[UnfinishedRecord, Future[Finding] | None]] = {}  # by offset, in order

    def step(self, end: int) -> bool:
        if self.loop:
            self.loop.watch()
        if self._next > end and not self._open:  # the topic was created again
            self._next = 0
        room = _QUEUED_CALLS + (self.loop.check.policy.concurrency if self.loop else 0) - len(self._open)
        if room > _QUEUED_CALLS // 2 and (stop := min(end, self._next + room)) > self._next:
            requests = {
                offset: UnfinishedRecord.decode(value) for offset, value in self._topic.values(self._next, stop)
            }
            calls = self.loop.submit(list(requests.values())) if self.loop else [None] * len(requests)
            self._open.update(zip(requests, zip(requests.values(), calls, strict=True), strict=True))
            self._next = stop
        done = {at: (request, call) for at, (request, call) in self._open.items() if call is None or call.done()}
        answers = [
            (each.id.encode(), answer_to(each, self._check, call.result() if call else None))
            for each, call in done.values()
        ]
        writing.append(self._cluster, self._topics.answers, answers)
        self._open = {at: each for at, each in self._open.items() if at not in done}
        is_busy = bool(self._open) or self._next < end
        if not is_busy or time.monotonic() > self._marked_at + _SECONDS_BETWEEN_MARKS:
            self._mark(next(iter(self._open), self._next))
        return is_busy

    def _mark(self, offset: int) -> None:
        if offset != self._marked:
            mark = AgendaEntry(check=self._check, offset=offset)
            writing.append(self._cluster, self._topics.agenda, [(mark.key, mark.encode())])
            self._marked, self._marked_at = offset, time.monotonic()


class Attendant:
    def __init__(self, plan: Plan, validators: Sequence[Check], connection: Connection) -> None:
        self._plan, self._validators, self._connection = plan, validators, connection
        self._cluster, self._agenda = Cluster(connection), OwnTopic(connection, plan.topics.agenda)
        self._ticker, self._calls, self._agenda_read = _Ticker(plan, self._cluster), list[_Calls](), 0
        self._stop, self._stepping = threading.Event(), threading.Lock()
        self._failure: Exception | None = None

    @contextmanager
    def attending(self) -> Iterator[Self]:
        thread = threading.Thread(target=self._attend, name="emberlog-attendant", daemon=True)
        try:
            self._start()
            thread.start()
            yield self
        finally:
            self._stop.set()
            if thread.is_alive():
                thread.join(2)
            for loop in filter(None, (each.loop for each in self._calls)):
                loop.close()
            self._cluster.close()

    def check(self) -> None:
        if self._failure:
            raise self._failure

    def finish(self, stop: threading.Event) -> bool:
        """Answers every call and alarm that is due. Returns true if the query then has more to do."""
        now = wall_clock_ms()
        while self._step(now) and not stop.wait(_BUSY_SECONDS):
            self.check()
        topics = self._plan.topics
        last = History(self._connection, topics.batches).last()
        read = last.progress.offsets if last else {}
        for topic in (topics.answers, topics.retries):
            own = OwnTopic(self._connection, topic)
            if not stop.is_set() and any(own.values(read.get(TopicPartition(topic, 0), 0), own.end())):
                return True
        return False

    def _start(self) -> None:
        marks = self._read_agenda(self._agenda.end())
        # After a move or a rebuild the buckets are new, and a tick makes each say its alarm.
        self._ticker.alarms = dict.fromkeys(self._ticker.alarms, 0)
        current = {each.name: each for each in self._validators if is_async(each)}
        topics = self._cluster.retrying(lambda: self._cluster.topics(map(self._plan.topics.calls, marks)))
        for name in {*current, *(name for name in marks if self._plan.topics.calls(name) in topics)}:
            loop = (
                CallLoop(current[name], Decoders.of([self._plan.source], self._connection)) if name in current else None
            )
            self._calls.append(_Calls(self._plan, self._cluster, name, loop, marks.get(name, 0)))
        self._step(wall_clock_ms())

    def _attend(self) -> None:
        is_busy = is_failing = False
        while not self._stop.wait(_BUSY_SECONDS if is_busy else _IDLE_SECONDS):
            try:
                is_busy, is_failing = self._step(wall_clock_ms()), False
            except Exception as failure:
                if isinstance(failure, FinalError) or not isinstance(failure, EmberlogError):
                    self._failure = failure
                    return
                if not is_failing and not self._stop.is_set():
                    logs.say(f"deadlines and calls are held up: {failure}", logging.WARNING, prefix="warning: ")
                is_busy, is_failing = False, True

    def _step(self, now: int) -> bool:
        with self._stepping:
            agenda = TopicPartition(self._plan.topics.agenda, 0)
            ends = _ends(self._cluster, [agenda, *(each.partition for each in self._calls)])
            self._read_agenda(ends[agenda])
            return any([self._ticker.step(now), *(each.step(ends[each.partition]) for each in self._calls)])

    def _read_agenda(self, end: int) -> dict[str, int]:
        """Returns the offsets from which the checks' calls go on."""
        marks = {}
        for _, value in self._agenda.values(self._agenda_read, end) if end > self._agenda_read else ():
            entry = AgendaEntry.decode(value)
            if entry.check is not None:
                marks[entry.check] = entry.offset
            elif entry.deadline is None:
                self._ticker.alarms.pop(entry.key, None)
            else:
                self._ticker.alarms[entry.key] = entry.deadline
        self._agenda_read = max(end, self._agenda_read)
        return marks
