"""Producers and consumers, a thread and a connection each, that share out a topic's partitions."""

import json
import random
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from functools import cache, partial

from benchmarks.servers import Servers, wait_for
from benchmarks.wire import Connection, RefusedError
from emberlog_common.kafka.records.compression import Compression
from emberlog_common.kafka.records.record import Record, build_batch

CLIENTS = 6
BATCH_BYTES = 128 * 1024  # before compression; throughput guides advise a batch.size of 100 to 200 kB
_IN_FLIGHT = 5  # as Kafka's producer
_DISTINCT_BATCHES = 8
_PAGES = ("home", "search", "product", "basket", "checkout", "account", "help")


@dataclass(frozen=True)
class Payload:
    batches: tuple[bytes, ...]
    records_per_batch: int


@cache
def payload(record_bytes: int, codec: Compression = Compression.NONE, batch_bytes: int = BATCH_BYTES) -> Payload:
    rng, now, count = random.Random(0), time.time_ns() // 1_000_000, batch_bytes // record_bytes
    records = (
        [Record(0, now, None, _clicks(rng, record_bytes)) for _ in range(count)] for _ in range(_DISTINCT_BATCHES)
    )
    return Payload(tuple(bytes(build_batch(some, compression=codec)) for some in records), count)


def _clicks(rng: random.Random, size: int) -> bytes:
    """Lines of JSON, cut to size. Their names repeat and their ids do not, so lz4 leaves about a third."""
    text = ""
    while len(text) < size:
        click = {"session": rng.randbytes(6).hex(), "user_id": rng.randrange(10**6), "page": rng.choice(_PAGES)}
        text += json.dumps(click | {"duration_ms": rng.randrange(5000), "country": rng.choice(("GB", "DE"))}) + "\n"
    return text[:size].encode()


class Load:
    """Each pass of `produce` or `latencies` must be read to its end before the next."""

    def __init__(self, shares: Sequence[tuple[Connection, Connection, list[int]]], payload: Payload) -> None:
        self._shares, self._payload = shares, payload
        self._read = {partition: 0 for *_, partitions in shares for partition in partitions}
        self._written = dict(self._read)

    def produce(self, batches: int) -> float:
        """Writes about so many batches, and gives the records a second."""
        each = batches // len(self._shares)
        seconds = _together([partial(self._write, writer, partitions, each) for writer, _, partitions in self._shares])
        return each * len(self._shares) * self._payload.records_per_batch / seconds

    def consume(self, times: int = 1) -> float:
        """Reads all that is unread, so many times, and gives the records a second."""
        unread = sum(self._written.values()) - sum(self._read.values())
        jobs = [partial(self._drain, reader, partitions, times) for _, reader, partitions in self._shares]
        return times * unread / _together(jobs)

    def latencies(self, batches: int, records_per_second: float) -> list[float]:
        """Milliseconds from when each batch was due to be sent until a consumer had it, so a stall counts in full."""
        step, clients = self._payload.records_per_batch / records_per_second, len(self._shares)
        start, waits, jobs = time.perf_counter() + 0.05, list[float](), []
        for turn, (writer, reader, (partition,)) in enumerate(self._shares):
            due = [start + number * step for number in range(turn, batches, clients)]
            self._written[partition] += len(due) * self._payload.records_per_batch
            jobs += [
                partial(self._write_at, writer, partition, due),
                partial(self._time, reader, partition, due, waits),
            ]
        _together(jobs)
        return waits

    def _write(self, writer: Connection, partitions: list[int], batches: int) -> None:
        for number in range(batches + _IN_FLIGHT):
            if number >= _IN_FLIGHT:
                writer.acknowledgement()
            if number < batches:
                partition = partitions[number % len(partitions)]
                writer.send_batch(partition, self._payload.batches[number % _DISTINCT_BATCHES])
                self._written[partition] += self._payload.records_per_batch

    def _write_at(self, writer: Connection, partition: int, due: list[float]) -> None:
        for number, moment in enumerate(due):
            if number >= _IN_FLIGHT:
                writer.acknowledgement()
            time.sleep(max(moment - time.perf_counter(), 0))
            writer.send_batch(partition, self._payload.batches[number % _DISTINCT_BATCHES])
        for _ in due[:_IN_FLIGHT]:
            writer.acknowledgement()

    def _batches(self, reader: Connection, partitions: list[int]) -> Iterator[None]:
        """Yields as each batch arrives."""
        while wanted := {each: self._read[each] for each in partitions if self._read[each] < self._written[each]}:
            for batch in reader.fetch(wanted):
                assert batch.base_offset == self._read[batch.partition], f"{batch} is out of order"
                self._read[batch.partition] = batch.next_offset
                yield

    def _drain(self, reader: Connection, partitions: list[int], times: int) -> None:
        start = {partition: self._read[partition] for partition in partitions}
        for _ in range(times):
            self._read.update(start)
            for _ in self._batches(reader, partitions):
                pass

    def _time(self, reader: Connection, partition: int, due: list[float], waits: list[float]) -> None:
        for moment, _ in zip(due, self._batches(reader, [partition]), strict=True):
            waits.append((time.perf_counter() - moment) * 1000)


@contextmanager
def load_on(servers: Servers, topic: str, payload: Payload) -> Iterator[Load]:
    """For a topic that is empty."""
    led_by: dict[int, list[int]] = {}
    for partition in servers.in_sync(topic):
        led_by.setdefault(partition.leader, []).append(partition.id)
    with ExitStack() as connections:
        shares, per_broker = [], CLIENTS // len(led_by)
        for leader, partitions in led_by.items():
            for share in filter(None, (partitions[turn::per_broker] for turn in range(per_broker))):
                pair = [connections.enter_context(closing(Connection(servers.addresses[leader], topic))) for _ in "wr"]
                wait_for(partial(_leads, pair[0], share), f"the leaders of {topic}")
                shares.append((*pair, share))
        yield Load(shares, payload)


def _leads(connection: Connection, partitions: list[int]) -> bool:
    """A broker may be named as the leader before it has opened the log."""
    with suppress(RefusedError):
        return all(connection.offset_at(partition, -1) == 0 for partition in partitions)
    return False


def _together(jobs: Sequence[Callable[[], None]]) -> float:
    threads, started = ThreadPoolExecutor(len(jobs)), time.perf_counter()
    try:
        for job in [threads.submit(job) for job in jobs]:
            job.result()
    finally:
        threads.shutdown(wait=False)  # after a failure, the others end with their broker
    return time.perf_counter() - started
