"""Throughput, latency and memory of one broker, and of three, against Apache Kafka."""

import statistics
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

from benchmarks.load import CLIENTS, Payload, load_on, payload
from benchmarks.results import Comparison, in_turns, percentile
from benchmarks.rig import Rig, memory_samples
from benchmarks.servers import KAFKA, Servers
from emberlog_common.kafka.records.compression import Compression

_SIZES = {"100 B": 100, "1 KiB": 1024}
_CODECS = {"plain": Compression.NONE, "lz4": Compression.LZ4}
_READS = 3  # of what was written: one is over too soon to time
_HEAPS = (64, 128, 256, 512, 1024)  # MiB, up to the default
_HELD_SHARE = 0.9  # of the best rate


class Turn(NamedTuple):
    produced: float  # records a second
    consumed: float
    megabytes: float


def single(rig: Rig) -> Iterator[Comparison]:
    return _compare(rig, 1, "1 replica", rig.size(2400, quick=120), target=1.1)


def replicated(rig: Rig) -> Iterator[Comparison]:
    return _compare(rig, 3, "3 replicas", rig.size(1200, quick=60), target=1)


def smallest_heap(rig: Rig) -> Iterator[Comparison]:
    """Memory beside the first of ever larger heaps with which Kafka holds the rates that it has with its default."""
    load = partial(throughput, payload=payload(1024), batches=rig.size(2400, quick=120))
    for heap in _HEAPS:
        # Both start anew, or the older JVM would have compiled more.
        with rig.kafka(heap_megabytes=heap) as small, rig.kafka() as default:
            _warm_up(rig, small, default)
            turns = in_turns([partial(load, small), partial(load, default)], rig.repeats, rig.warm_ups)
        held, wanted = (Turn(*map(max, zip(*side, strict=True))) for side in turns)
        if min(held.produced / wanted.produced, held.consumed / wanted.consumed) >= _HELD_SHARE:
            break
    with rig.emberlog() as ours:
        (our_turns,) = in_turns([partial(load, ours)], rig.repeats, rig.warm_ups)
    sides = ([turn.megabytes for turn in side] for side in (our_turns, turns[0]))
    yield Comparison(f"Resident memory, beside a heap of {heap} MiB", "MB", *sides, KAFKA, "lower", None)


def throughput(servers: Servers, payload: Payload, batches: int, partitions: int = CLIENTS) -> Turn:
    with servers.topic(partitions) as topic, load_on(servers, topic, payload) as load:
        load.produce(2 * partitions)  # opens every partition's files, and sets its followers going
        load.consume()
        with memory_samples(*servers.pids) as memory:
            rates = load.produce(batches), load.consume(_READS)
    return Turn(*rates, max(memory))


def _p99(servers: Servers, payload: Payload, batches: int, rate: float) -> float:
    with servers.topic(CLIENTS) as topic, load_on(servers, topic, payload) as load:
        load.latencies(batches // 10, rate)
        return percentile(load.latencies(batches, rate), 99)


def _warm_up(rig: Rig, *sides: Servers) -> None:
    """The JVM compiles a request's path only after thousands of them."""
    for servers in sides:
        _p99(servers, payload(100, batch_bytes=1000), rig.size(20_000, quick=200), 30_000)


def _compare(rig: Rig, nodes: int, replicas: str, batches: int, *, target: float) -> Iterator[Comparison]:
    with rig.emberlog(nodes) as ours, rig.kafka(nodes) as theirs:
        _warm_up(rig, ours, theirs)
        cases: dict[tuple[str, str], list[list[Turn]]] = {}
        for size, codec in ((size, codec) for size in _SIZES for codec in _CODECS):
            ways = [
                partial(throughput, each, payload(_SIZES[size], _CODECS[codec]), batches) for each in (ours, theirs)
            ]
            turns = cases[size, codec] = in_turns(ways, rig.repeats, rig.warm_ups)
            for verb, rate in (("Produce", "produced"), ("Consume", "consumed")):
                sides = ([getattr(turn, rate) / 1e6 for turn in side] for side in turns)
                yield Comparison(f"{verb} {size}, {codec}, {replicas}", "M records/s", *sides, KAFKA, "higher", target)

        sides = ([turn.megabytes for turns in cases.values() for turn in turns[side]] for side in (0, 1))
        yield Comparison(f"Resident memory under load, {replicas}", "MB", *sides, KAFKA, "lower", 0.2)

        half_peak = statistics.median(turn.produced for turn in cases["1 KiB", "plain"][1]) / 2
        ways = [partial(_p99, each, payload(1024), batches, half_peak) for each in (ours, theirs)]
        p99s = in_turns(ways, rig.repeats, rig.warm_ups)
        yield Comparison(f"Produce to consume p99, {replicas}", "ms", *p99s, KAFKA, "lower", 1)
