"""How fast `emberlog mirror` copies a backlog from Apache Kafka, against MirrorMaker 2 with a second Kafka.

Both mirrors keep running, so that neither start-up nor a cold JVM counts. Each is paused while its backlog is written.
"""

import signal
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from typing import NamedTuple

from benchmarks.load import BATCH_BYTES, Load, load_on, payload
from benchmarks.peers.kafka import SERVER_JVM, jars
from benchmarks.results import Comparison, in_turns
from benchmarks.rig import Rig, resident_megabytes
from benchmarks.servers import Servers, wait_for
from benchmarks.wire import Connection
from emberlog_common.children import Child
from emberlog_common.kafka.records.compression import Compression

_PEER = "MirrorMaker 2"
_PARTITIONS = 6
_TOPICS = ("ours", "theirs")
# A record's bytes, the codec, a batch's bytes and the backlog's. 16 KiB is a producer's default.
_CASES = {
    "1 KB records, lz4": (1000, Compression.LZ4, BATCH_BYTES, 400e6),
    "100 B records, uncompressed": (100, Compression.NONE, 16 * 1024, 150e6),
}


class _Side(NamedTuple):
    topic: str
    target: Servers
    mirror: Child


def mirror(rig: Rig) -> Iterator[Comparison]:
    with rig.kafka() as source, rig.emberlog() as ours, rig.kafka() as theirs:
        for number, (case, (record_bytes, codec, batch_bytes, backlog_bytes)) in enumerate(_CASES.items()):
            topics, batches = [f"{name}{number}" for name in _TOPICS], payload(record_bytes, codec, batch_bytes)
            count = rig.size(int(backlog_bytes / batch_bytes), quick=60)
            commands = (
                _emberlog_mirror(source, ours, topics[0]),
                _mirror_maker(source, theirs, topics[1], codec, rig.folder),
            )
            with ExitStack() as running:
                sides, ways = [], []
                for topic, target, command in zip(topics, (ours, theirs), commands, strict=True):
                    source.create(topic, _PARTITIONS)
                    sides.append(side := _Side(topic, target, Child(topic, command, rig.folder / f"{topic}.log")))
                    running.callback(side.mirror.kill)
                    side.mirror.wait_until(partial(target.in_sync, topic))
                    load = running.enter_context(load_on(source, topic, batches))
                    ways.append(partial(_copy_backlog, source, side, load, count))
                rates = in_turns(ways, rig.repeats, 2 * rig.warm_ups)
                memory = [[resident_megabytes(side.mirror.process.pid)] for side in sides]
            yield Comparison(f"Mirror a backlog: {case}", "records/s", *rates, _PEER, "higher", 1)
            yield Comparison(f"Mirror's memory: {case}", "MB", *memory, _PEER, "lower", None)


def _copy_backlog(source: Servers, side: _Side, load: Load, count: int) -> float:
    side.mirror.process.send_signal(signal.SIGSTOP)
    load.produce(count)
    with (
        closing(Connection(source.bootstrap, side.topic)) as original,
        closing(Connection(side.target.bootstrap, side.topic)) as copy,
    ):
        wanted, before = _records(original), _records(copy)
        started = time.perf_counter()
        side.mirror.process.send_signal(signal.SIGCONT)
        wait_for(lambda: _records(copy) >= wanted, f"the copy of {side.topic}")
        return (wanted - before) / (time.perf_counter() - started)


def _records(connection: Connection) -> int:
    return sum(connection.offset_at(partition, -1) for partition in range(_PARTITIONS))


def _emberlog_mirror(source: Servers, target: Servers, topic: str) -> list[str]:
    addresses = ["--from", source.bootstrap, "--bootstrap-servers", target.bootstrap]
    return [sys.executable, "-m", "emberlog", "mirror", *addresses, "--topic", topic]


def _mirror_maker(source: Servers, target: Servers, topic: str, codec: Compression, folder: Path) -> list[str]:
    """It is tuned for throughput, copies at least once, and stores with the source's codec, as ours does."""
    internal = ("offset-syncs.topic", "checkpoints.topic", "heartbeats.topic", "offset.storage", "status.storage")
    settings = {
        "clusters": "old,new",
        "old.bootstrap.servers": source.bootstrap,
        "new.bootstrap.servers": target.bootstrap,
        "old->new.enabled": "true",
        "old->new.topics": topic,
        "replication.policy.class": "org.apache.kafka.connect.mirror.IdentityReplicationPolicy",
        "tasks.max": 2,
        "emit.heartbeats.enabled": "false",
        "emit.checkpoints.enabled": "false",
        "sync.topic.acls.enabled": "false",
        "old.consumer.max.poll.records": 10_000,
        "old.consumer.receive.buffer.bytes": -1,
        "new.producer.send.buffer.bytes": -1,
        "new.producer.batch.size": BATCH_BYTES,
        "new.producer.linger.ms": 10,
        "new.producer.compression.type": codec.name.lower(),
        "replication.factor": 1,
        **{f"{name}.replication.factor": 1 for name in (*internal, "config.storage")},
    }
    properties = folder / f"{topic}.properties"
    properties.write_text("".join(f"{name}={value}\n" for name, value in settings.items()))
    main = ["org.apache.kafka.connect.mirror.MirrorMaker", str(properties), "--clusters", "new"]
    return ["java", *SERVER_JVM, "-cp", ":".join(map(str, jars("mirror-maker"))), *main]
