"""Runs a validation job as its user would, in processes of its own, and watches it from outside.

Every side goes through the same steps. It starts on a few records, which gives the time to its first status. The
backlog lies in an open transaction meanwhile, and the commit starts the clock for its rate. Then records come at a
steady pace, which gives the waits.
"""

import os
import sys
import time
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from confluent_kafka import OFFSET_BEGINNING, Consumer, Message, Producer, TopicPartition

from benchmarks import shop
from benchmarks.peers.installs import release
from benchmarks.results import percentile
from benchmarks.rig import Rig, memory_samples
from benchmarks.servers import Servers
from benchmarks.sides import Figures
from emberlog_common.children import Child
from emberlog_common.kafka.connection import Connection
from emberlog_registry.server import RegistryThread

Records = list[tuple[str, bytes]]
Commands = Sequence[Sequence[object]]

OPENING = 1000  # records that a job finds at its start
PER_SECOND = 200
MARGIN = 2 * PER_SECOND  # records at each end of the timed pace that are not counted, so that the job is in its stride
_PATIENCE_SECONDS = 180
# A job gets no other variable: one that points at this checkout's Python or Spark would lead the release astray.
_INHERITED = ("PATH", "HOME", "JAVA_HOME", "LANG", "TMPDIR")


@dataclass(frozen=True)
class Workload:
    topic: str
    feed: str
    statuses: str
    verdicts: str
    checks: int
    ids: list[bytes]  # of the records, in order
    encode: Callable[[str | None], tuple[Records, Records]]  # given the registry's URL, if any: the feed and records
    checksums: dict[bytes, int] = field(default_factory=dict)  # of each record's output, in the first run that had it


class Setting(NamedTuple):
    servers: Servers
    registry_url: str | None
    commands: Commands
    commands_for_waits: Commands = ()  # a job that needs other settings for short waits is started again with these


Side = Callable[[], AbstractContextManager[Setting]]  # gives a broker without the workload's topics


def submitted(rig: Rig, *arguments: object, released: bool = False, prefix: Sequence[str] = ()) -> Side:
    """`emberlog submit` of this checkout or of the release, with a new broker and registry.

    `prefix` holds variables, and then any command that is to start it.
    """

    @contextmanager
    def prepare() -> Iterator[Setting]:
        program = release() / ".venv/bin/emberlog" if released else Path(sys.executable).with_name("emberlog")
        with rig.emberlog() as servers, RegistryThread(Connection(servers.bootstrap)) as registry:
            where = f"EMBERLOG_BOOTSTRAP_SERVERS={servers.bootstrap}", f"EMBERLOG_REGISTRY_URL={registry.url}"
            command = [*where, *prefix, program, "submit", "--log", rig.spark_log, *arguments]
            yield Setting(servers, registry.url, [command])

    return prepare


def run(rig: Rig, work: Workload, side: Side, backlog: int, paced: int = 0) -> Figures:
    """`paced` records warm the job up after the backlog, and as many again are timed."""
    paces = [OPENING + backlog + count for count in (0, paced, 2 * paced + 2 * MARGIN)] if paced else []
    with side() as (servers, registry_url, commands, commands_for_waits):
        for topic in (work.topic, work.feed, work.statuses, work.verdicts):
            servers.create(topic, shop.PARTITIONS)
        feed, records = work.encode(registry_url)
        shop.publish(servers, work.feed, feed)
        shop.publish(servers, work.topic, records[:OPENING])
        uncommitted = shop.publish(servers, work.topic, records[OPENING : OPENING + backlog], in_transaction=True)

        with closing(_Job(rig, servers, work)) as job:
            started = time.perf_counter()
            job.start(commands)
            with memory_samples(*(child.process.pid for child in job.children), seconds=0.5) as memory:
                first_status = job.wait_for(1) - started
                job.wait_for(OPENING)
                started = time.perf_counter()
                uncommitted.commit_transaction()
                seconds = job.wait_for(OPENING + backlog) - started
            if paced and commands_for_waits:
                job.stop()
                job.start(commands_for_waits)
            turns = [job.pace(work.ids[start:end], records[start:end]) for start, end in pairwise(paces)]
        _compare_output(servers, work, max([OPENING + backlog, *paces]))
    # A process that the JVM has just forked seems as large as the JVM, so a peak must last for two samples.
    megabytes = max(map(min, pairwise(memory)))
    waits = [percentile(turns[-1][MARGIN:-MARGIN], percent) for percent in (50, 99)] if paced else []
    return Figures(first_status, seconds, backlog / seconds, megabytes, *waits)


class _Job:
    """A side's processes, and a reader of their statuses."""

    def __init__(self, rig: Rig, servers: Servers, work: Workload) -> None:
        self._folder, self._log, self._servers, self._work = rig.new_folder(), rig.spark_log, servers, work
        self._statuses, self._received = _reader(servers, work.statuses), 0
        self.children: list[Child] = []
        self._folder.mkdir()

    def start(self, commands: Commands) -> None:
        """Each command may begin with variables. It runs in an empty folder, so it imports nothing by accident."""
        variables = [f"{name}={os.environ[name]}" for name in _INHERITED if name in os.environ]
        shell = ["sh", "-c", 'cd "$0" && exec env -i "$@"', self._folder, *variables]
        self.children = [Child("the job", list(map(str, [*shell, *command])), self._log) for command in commands]

    def stop(self) -> None:
        with ExitStack() as stopping:
            while self.children:
                child = self.children.pop()
                child.ask_to_stop()
                stopping.callback(child.wait_for_exit)

    def close(self) -> None:
        self.stop()
        self._statuses.close()

    def wait_for(self, count: int) -> float:
        """Returns the moment at which `count` statuses had come."""
        while self._received < count:
            self._next_status()
            self._received += len(self._statuses.consume(10_000, 0))
        return time.perf_counter()

    def pace(self, ids: list[bytes], records: Records) -> list[float]:
        """Sends the records at a steady rate. Returns the time from when each was due until its status came."""
        settings = {"bootstrap.servers": self._servers.bootstrap, "linger.ms": 0}
        producer, arrived = Producer(shop.PRODUCER | settings), {}
        producer.list_topics(self._work.topic)
        started = time.perf_counter()
        due = {id: started + number / PER_SECOND for number, id in enumerate(ids)}
        for moment, (key, value) in zip(due.values(), records, strict=True):
            while (early := moment - time.perf_counter()) > 0:
                if status := self._poll(max(early, 0.001)):
                    arrived[status.key()] = time.perf_counter()
            producer.produce(self._work.topic, value, key)
        producer.flush()
        while len(arrived) < len(due):
            key = self._next_status().key()
            arrived[key] = time.perf_counter()
        return [arrived[id] - moment for id, moment in due.items()]

    def _poll(self, seconds: float) -> Message | None:
        status = self._statuses.poll(seconds)
        if status is None or status.error():
            return None
        self._received += 1
        return status

    def _next_status(self) -> Message:
        for _ in range(_PATIENCE_SECONDS):
            if status := self._poll(1):
                return status
            for child in self.children:
                if not child.running:
                    raise RuntimeError(f"the job has ended: {child.log_tail()}")
        raise TimeoutError(f"no status came for {_PATIENCE_SECONDS} s; see {self._log}")


def _reader(servers: Servers, *topics: str, to_the_end: bool = False) -> Consumer:
    settings = {"group.id": "none", "enable.auto.commit": False, "isolation.level": "read_committed", "log_level": 0}
    settings |= {"fetch.queue.backoff.ms": 10, "enable.partition.eof": to_the_end}
    consumer = Consumer({"bootstrap.servers": servers.bootstrap, **settings})
    consumer.assign([TopicPartition(topic, n, OFFSET_BEGINNING) for topic in topics for n in range(shop.PARTITIONS)])
    return consumer


def _compare_output(servers: Servers, work: Workload, count: int) -> None:
    """Each of the first `count` records must have the verdicts and the status that it had in every other run."""
    checksums, written, ended = dict.fromkeys(work.ids[:count], 0), 0, set()
    with closing(_reader(servers, work.statuses, work.verdicts, to_the_end=True)) as consumer:
        while len(ended) < 2 * shop.PARTITIONS:
            for record in consumer.consume(10_000, 0.1):
                if record.error():
                    ended.add((record.topic(), record.partition()))
                else:
                    checksums[record.key()] += zlib.crc32(record.value()[5:])  # the schema's id may differ
                    written += 1
    assert written == count * (work.checks + 1), f"it wrote {written} verdicts and statuses for {count}"
    differing = [id for id, checksum in checksums.items() if work.checksums.setdefault(id, checksum) != checksum]
    assert not differing, f"it judged {len(differing)} records differently, such as {differing[0].decode()}"
