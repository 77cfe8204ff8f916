"""Hands the records whose status is ERROR back to their App, each once."""

from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import closing
from hashlib import sha256
from itertools import islice

from confluent_kafka import KafkaException, Producer, TopicPartition

from emberlog_common.errors import EmberlogError
from emberlog_common.kafka.client.cluster import Cluster
from emberlog_common.kafka.client.errors import DENIED, AccessError
from emberlog_common.kafka.client.writing import check_group
from emberlog_common.kafka.confluent import new_consumer, new_producer
from emberlog_common.kafka.connection import Connection
from emberlog_common.kafka.topics import partition_counts
from emberlog_pipelines.planning.plan import LARGE_RECORDS, own_topic
from emberlog_pipelines.runtime.history import OwnTopic
from emberlog_pipelines.stages.unfinished import UnfinishedRecord

_TIMEOUT = 60
_PER_TRANSACTION = 10_000


def retry(app: str, connection: Connection, *, dry_run: bool) -> Counter[tuple[str, str]]:
    """Counts them by check and error. A group offset marks how far a retry got, and is committed with the copies."""
    errors, retries = own_topic(app, "errors"), own_topic(app, "retries")
    if not partition_counts(connection, [errors]):
        raise EmberlogError(f"no App named {app} validates anything at {connection.bootstrap_servers}")
    with Cluster(connection) as cluster:
        check_group(cluster, retries)
    counts: Counter[tuple[str, str]] = Counter()
    try:
        with closing(new_consumer(connection, retries)) as mark:
            producer = None if dry_run else _fencing_producer(connection, retries)
            topic = OwnTopic(connection, errors)
            (reached,) = mark.committed([TopicPartition(errors, 0)], _TIMEOUT)
            waiting = topic.values(max(reached.offset, 0), topic.end())
            # A broker lets an unused offset expire. The copies then tell what was sent.
            sent = _digests(OwnTopic(connection, retries)) if reached.offset < 0 else set()
            while some := list(islice(waiting, _PER_TRANSACTION)):
                records = list(_unsent((value for _, value in some), sent))
                counts.update(
                    (each.check, each.reason or "")
                    for record, _ in records
                    for each in record.findings
                    if each.result == "ERROR"
                )
                if producer is not None:
                    producer.begin_transaction()
                    for record, value in records:
                        producer.produce(retries, value, record.id)
                    next_offset = [TopicPartition(errors, 0, some[-1][0] + 1)]
                    producer.send_offsets_to_transaction(next_offset, mark.consumer_group_metadata(), _TIMEOUT)
                    producer.commit_transaction(_TIMEOUT)
    except KafkaException as failure:
        if resource := DENIED.get(failure.args[0].code()):
            raise AccessError(
                f"not authorized on a {resource}: a retry needs Read on the topics and groups, and Write on the topics "
                f"and transactional ids, that start with {own_topic(app, '')}"
            ) from None
        raise EmberlogError(f"the retry stopped, and can be run again: {failure.args[0].str()}") from None
    return counts


def _digests(topic: OwnTopic) -> set[bytes]:
    return {sha256(value).digest() for _, value in topic.values(0, topic.end())}


def _unsent(values: Iterable[bytes], sent: set[bytes]) -> Iterator[tuple[UnfinishedRecord, bytes]]:
    """Adds them to `sent`, since an App that writes at least once may list a record twice."""
    for value in values:
        if (digest := sha256(value).digest()) not in sent and not (record := UnfinishedRecord.decode(value)).is_note:
            sent.add(digest)
            yield record, value


def _fencing_producer(connection: Connection, id: str) -> Producer:
    """Fences any other retry of this App, before the mark is read."""
    sizes = {"message.max.bytes": LARGE_RECORDS["max.message.bytes"], "batch.size": 1_000_000}
    producer = new_producer(connection, {**sizes, "transactional.id": id})
    producer.init_transactions(_TIMEOUT)
    return producer
