"""What every benchmark is given: its size, a folder, servers and Spark."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

import psutil

import emberlog
from benchmarks.peers.kafka import jars
from benchmarks.servers import EmberlogServers, KafkaServers, Servers

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

T = TypeVar("T")

_folders = count()


@dataclass(frozen=True)
class Rig:
    folder: Path  # goes when the benchmark ends
    spark_log: Path
    quick: bool
    rounds: int | None = None
    records: int | None = None  # in a job's backlog
    seconds: int | None = None  # for which waits are timed
    sides: str | None = None  # those of a job's sides that run, with commas between

    @property
    def repeats(self) -> int:
        return self.rounds or self.size(5, quick=1)

    @property
    def warm_ups(self) -> int:
        return 0 if self.quick else 1

    def size(self, full: int, *, quick: int) -> int:
        return quick if self.quick else full

    def chosen(self, ways: dict[str, T]) -> dict[str, T]:
        return {side: way for side, way in ways.items() if not self.sides or side in self.sides.split(",")}

    def new_folder(self) -> Path:
        return self.folder / str(next(_folders))

    def emberlog(self, nodes: int = 1, settings: dict[str, str] | None = None) -> Servers:
        return EmberlogServers(self.new_folder(), nodes, settings)

    def kafka(self, nodes: int = 1, heap_megabytes: int | None = None) -> Servers:
        return KafkaServers(self.new_folder(), nodes, heap_megabytes)

    def spark(self, conf: dict[str, str] | None = None) -> "SparkSession":
        """A new session, with new Python workers and no state loaded, in the one JVM that all benchmarks keep warm."""
        from pyspark.sql import SparkSession

        if last := SparkSession._instantiatedSession:
            # The state stores' clean-up outlives a session, and would keep the last one's settings.
            last._jvm.org.apache.spark.sql.execution.streaming.state.StateStore.stop()
            last.stop()
        peers = ":".join(map(str, jars("spark-connector") + jars("spark-avro") + jars("spark-protobuf")))
        common = {"spark.driver.extraClassPath": peers, "spark.driver.memory": "2g"}
        return emberlog.session("benchmark", conf=common | (conf or {}), log=self.spark_log)


def resident_megabytes(*pids: int) -> float:
    """Of these processes and all below them."""
    total = 0
    for parent in map(psutil.Process, pids):
        for process in (parent, *parent.children(recursive=True)):
            with suppress(psutil.NoSuchProcess):
                total += process.memory_info().rss
    return total / 1e6


@contextmanager
def memory_samples(*pids: int, seconds: float = 0.25) -> Iterator[list[float]]:
    samples, done = [], threading.Event()

    def watch() -> None:
        while not done.wait(seconds):
            samples.append(resident_megabytes(*pids))

    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    try:
        yield samples
    finally:
        done.set()
        watcher.join()
    samples.append(resident_megabytes(*pids))
