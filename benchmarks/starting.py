"""From the start of a broker's process to its first acknowledged record, against Apache Kafka."""

import time
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from functools import partial

from benchmarks.load import payload
from benchmarks.results import Comparison, in_turns
from benchmarks.rig import Rig
from benchmarks.servers import KAFKA, Servers, wait_for
from benchmarks.wire import Connection, RefusedError


def startup(rig: Rig) -> Iterator[Comparison]:
    seconds = in_turns([partial(_first_start, new) for new in (rig.emberlog, rig.kafka)], rig.repeats, rig.warm_ups)
    yield Comparison("Start to first acknowledged record", "s", *seconds, KAFKA, "lower", 0.2)


def _first_start(new_servers: Callable[[], Servers]) -> float:
    with closing(new_servers()) as servers:
        servers.prepare()
        started = time.perf_counter()
        servers.start(1)
        servers.wait_until_listening()
        servers.create("first", 1)
        write_one_record(servers, "first")
        return time.perf_counter() - started


def restart(servers: Servers, topic: str) -> float:
    """From the signal to the next acknowledged record."""
    started = time.perf_counter()
    servers.brokers[1].stop()
    assert servers.brokers[1].process.returncode == 0
    servers.start(1)
    servers.wait_until_listening()
    write_one_record(servers, topic)
    return time.perf_counter() - started


def write_one_record(servers: Servers, topic: str) -> None:
    with closing(Connection(servers.bootstrap, topic)) as connection:

        def is_acknowledged() -> bool:
            connection.send_batch(0, payload(100, batch_bytes=100).batches[0])
            with suppress(RefusedError):
                connection.acknowledgement()
                return True
            return False

        wait_for(is_acknowledged, "a first record", pause=0.005)
