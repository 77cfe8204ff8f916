"""The broker against itself, with a hundred times the partitions and with ten times the log."""

import random
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial

from benchmarks.broker import throughput
from benchmarks.load import payload
from benchmarks.results import FLAT, Comparison, in_turns
from benchmarks.rig import Rig
from benchmarks.servers import Servers
from benchmarks.starting import restart
from benchmarks.wire import Connection

_TOPIC = "log"
_SMALL_BATCH = 16 * 1024  # the default of Kafka's producer, which gives the indexes more to hold


def partitions(rig: Rig) -> Iterator[Comparison]:
    with rig.emberlog() as servers:
        ways = [partial(throughput, servers, payload(100), rig.size(3000, quick=240), count) for count in (1000, 10)]
        turns = in_turns(ways, rig.repeats, rig.warm_ups)
    for verb, rate in (("Produce", "produced"), ("Consume", "consumed")):
        sides = ([getattr(turn, rate) / 1e6 for turn in side] for side in turns)
        yield Comparison(f"{verb} at 1,000 partitions", "M records/s", *sides, "10 partitions", "higher", 0.5)


def log_size(rig: Rig) -> Iterator[Comparison]:
    batches, seeks = rig.size(6000, quick=300), rig.size(3000, quick=100)
    with rig.emberlog() as large, rig.emberlog() as small:
        logs = _Log(large, 10 * batches, seeks), _Log(small, batches, seeks)
        for name, unit, measure in (
            ("Clean restart", "s", _Log.restart),
            ("Seek by offset", "µs", _Log.seek_by_offset),
            ("Seek by time", "µs", _Log.seek_by_time),
        ):
            sides = in_turns([partial(measure, log) for log in logs], rig.repeats)
            yield Comparison(f"{name}, 10x the log", unit, *sides, "a tenth of the log", "lower", FLAT)


class _Log:
    def __init__(self, servers: Servers, batches: int, seeks: int) -> None:
        self._servers, self._seeks, self._rng = servers, seeks, random.Random(0)
        servers.create(_TOPIC, 1, {"message.timestamp.type": "LogAppendTime"})
        some, times = payload(100, batch_bytes=_SMALL_BATCH), []
        with closing(Connection(servers.bootstrap, _TOPIC)) as connection:
            for _ in range(batches):
                connection.send_batch(0, some.batches[0])
                times.append(connection.acknowledgement())
        self._times, self._offsets = range(times[0], times[-1] + 1), range(batches * some.records_per_batch)

    def restart(self) -> float:
        return restart(self._servers, _TOPIC)

    def seek_by_offset(self) -> float:
        return self._seek(self._offsets, lambda _, offset: offset)

    def seek_by_time(self) -> float:
        return self._seek(self._times, lambda connection, timestamp: connection.offset_at(0, timestamp))

    def _seek(self, places: range, offset_of: Callable[[Connection, int], int]) -> float:
        """The mean microseconds to have the batch at a random place, which a first pass brings into the page cache."""
        chosen = self._rng.choices(places, k=self._seeks)
        with closing(Connection(self._servers.bootstrap, _TOPIC)) as connection:
            for _ in range(2):
                started = time.perf_counter()
                for place in chosen:
                    offset = offset_of(connection, place)
                    (batch,) = connection.fetch({0: offset}, partition_bytes=1)
                    assert batch.base_offset <= offset < batch.next_offset, (offset, batch)
        return (time.perf_counter() - started) / self._seeks * 1e6
