"""Deletes people's keys, and waits until no broker has them on its disk.

Notices tell the programs that keep decrypted copies, such as a view or a search index, whom to forget. A key's
tombstone can't do that: it is gone after a day, and a person with no encrypted value has none.
"""

import time
from collections.abc import Collection, Iterator
from contextlib import closing
from itertools import count
from pathlib import Path

from emberlog_common.kafka.client.broker_socket import Address, BrokerSocket
from emberlog_common.kafka.client.cluster import Cluster, TopicPartition, ask_metadata
from emberlog_common.kafka.client.errors import AccessError
from emberlog_common.kafka.client.reading import LATEST
from emberlog_common.kafka.connection import Connection
from emberlog_common.kafka.protocol.codec import kafka_api
from emberlog_common.kafka.protocol.errors import ErrorCode
from emberlog_common.kafka.protocol.extensions import LOCATE, machine_identity
from emberlog_common.kafka.topics import ensure_topics
from emberlog_connectors.personal.keys import (
    DIGEST_SIZE,
    PARTITION,
    SETTINGS,
    TOPIC,
    KeyStoreError,
    append,
    configure,
    digest,
    find_topic,
    open_keys,
    read_keys,
)

# The cleaner never touches the active segment. With this lag its next round rolls that segment, and compacts it.
_AT_ONCE = SETTINGS | {"max.compaction.lag.ms": "1"}
_POLL_SECONDS = 0.25
_POLLS_PER_WRITE = 20
_UNLINK_SECONDS = 2.0  # a replaced segment is renamed first; a broker unlinks it within half a second

NOTICES = "_emberlog_forgotten"

_NOTICE_SETTINGS = {"cleanup.policy": "compact", "flush.messages": "1"}
_NOTICE_VERSION = b"\x01"


def delete_keys(connection: Connection, people: Collection[str]) -> dict[str, set[bytes]]:
    """From here on their fields read as null. Gives their record keys, by person.

    Those that an earlier run deleted are among them while their tombstones last: a replica may still have them.
    """
    by_digest = {digest(person): person for person in people}
    found: dict[str, set[bytes]] = {}
    live = {}
    for key, has_secret in _stored(connection):
        if key[:DIGEST_SIZE] in by_digest:
            found.setdefault(by_digest[key[:DIGEST_SIZE]], set()).add(key)
            live[key] = has_secret
    append(connection, [(key, None) for key, is_live in live.items() if is_live])
    return found


def await_erasure(connection: Connection, keys: Collection[bytes], timeout: float) -> None:
    deadline, size = time.monotonic() + timeout, None

    def pause(waiting_for: str) -> None:
        if time.monotonic() > deadline:
            raise KeyStoreError(
                f"the fields read as null, but after {timeout:g} s {waiting_for}: run the command again to wait longer"
            )
        time.sleep(_POLL_SECONDS)

    with Cluster(connection, known_to_exist=True) as cluster:
        try:
            for poll in count():
                configure(cluster, _AT_ONCE)  # each time, since another run that ends sets it back
                size, before = cluster.retrying(lambda: _sizes(cluster))[0], size
                # Reading the whole topic is worth it only once its size has changed.
                if (size != before or time.monotonic() > deadline) and not _leader_has(connection, keys):
                    break
                pause("the broker's cleaner has not taken the key off the disk (is log.cleaner.enable on?)")
                if poll % _POLLS_PER_WRITE == 0 and not cluster.is_emberlog():
                    append(connection, [(key, None) for key in keys])  # Kafka rolls a segment only as it appends
            while not cluster.retrying(lambda: _followers_have_compacted(cluster)):
                configure(cluster, _AT_ONCE)
                pause("a replica is down, or has not compacted its copy of the key")
        finally:
            configure(cluster, SETTINGS)
        folder = cluster.retrying(lambda: _only_folder(cluster))
    if folder is None:
        time.sleep(_UNLINK_SECONDS)
    while folder and any(folder.glob("*.deleted")):
        pause(f"the broker has not removed the old segments in {folder}")


def _stored(connection: Connection) -> Iterator[tuple[bytes, bool]]:
    """Each record key in the leader's log, and whether the record is a secret and not a tombstone."""
    with closing(open_keys(connection)) as logs:
        if topic := find_topic(logs):
            for record in read_keys(logs, topic.id, 0, logs.offsets({PARTITION: LATEST})[PARTITION]):
                yield record.key or b"", record.value is not None


def _leader_has(connection: Connection, keys: Collection[bytes]) -> bool:
    return any(has_secret and key in keys for key, has_secret in _stored(connection))


def _followers_have_compacted(cluster: Cluster) -> bool:
    """Clients read only the leader, but a follower that is in sync and still holds a dropped record is larger."""
    leader, *followers = _sizes(cluster)
    return leader is not None and all(size is not None and size <= leader for size in followers)


def _sizes(cluster: Cluster) -> list[int | None]:
    """Each replica's bytes, the leader's first. None for one that is out of sync."""
    metadata = ask_metadata(cluster.leader(PARTITION), [TOPIC])
    partition = metadata.topics[0].partitions[0]
    addresses = {broker.node_id: Address(broker.host, broker.port) for broker in metadata.brokers}
    replicas = sorted(partition.replica_nodes, key=lambda node: node != partition.leader_id)
    in_sync = addresses.keys() & partition.isr_nodes
    return [_size(cluster.connection, addresses[node]) if node in in_sync else None for node in replicas]


def _size(connection: Connection, address: Address) -> int | None:
    with closing(BrokerSocket(address, connection)) as broker:
        version = 3 if broker.supports(kafka_api("describe_log_dirs"), 3) else 2
        answer = broker.call(kafka_api("describe_log_dirs"), version, {"topics": [{"topic": TOPIC, "partitions": [0]}]})
    if answer.error_code == ErrorCode.cluster_authorization_failed:
        raise AccessError("the fields read as null, but seeing the key leave the disks takes Describe on the cluster")
    sizes = (one.partition_size for folder in answer.results for topic in folder.topics for one in topic.partitions)
    return next(sizes, None)


def _only_folder(cluster: Cluster) -> Path | None:
    """The partition's folder, if it has one replica and that is on this machine."""
    leader = cluster.leader(PARTITION)
    if not leader.supports(LOCATE) or len(_sizes(cluster)) > 1:
        return None
    request = {"topic": TOPIC, "partition": 0, "start_offset": 0, "end_offset": 2**62, "max_bytes": 1}
    answer = leader.call(LOCATE, 0, request | {"isolation_level": 0})
    path = Path(answer.ranges[0].path) if answer.machine == machine_identity() and answer.ranges else None
    return path.parent if path and path.exists() else None


def ensure_notices(connection: Connection) -> None:
    ensure_topics(connection, {NOTICES: _NOTICE_SETTINGS}, partitions=1, urgent=True)


def announce(connection: Connection, people: Collection[str]) -> None:
    """Call it once their keys are deleted: then whatever reaches the log after the notice can't be read with those."""
    append(connection, [(digest(person), _NOTICE_VERSION) for person in people], TopicPartition(NOTICES, 0))
