"""What a sink's commit needs of the leaders: that they sync its rows, and say how many they hold."""

import asyncio
from collections import Counter
from collections.abc import Collection, Iterable, Sequence

from emberlog_broker.metadata.topics import TopicPartition
from emberlog_broker.replication.partitions import Partitions
from emberlog_broker.transactions.leaders import Leaders
from emberlog_broker.transactions.machines.state import ProducerEpoch
from emberlog_broker.transactions.storage import by_topic
from emberlog_common.kafka.protocol.errors import ErrorCode, ProtocolError
from emberlog_common.kafka.protocol.extensions import SINK_AUDIT
from emberlog_common.kafka.records.batch import advance_sequence


async def audit(
    leaders: Leaders, partitions: Collection[TopicPartition], producers: Sequence[ProducerEpoch] = (), *, fsync: bool
) -> Counter[ProducerEpoch]:
    """Returns each producer's rows, as a sum of sequence numbers. A deleted partition holds none."""
    rows: Counter[ProducerEpoch] = Counter()

    async def ask(leader: int, names: list[TopicPartition]) -> None:
        if leader == leaders.node_id:
            counts = await audit_here(leaders.hosted, names, producers, fsync=fsync)
        else:
            request = {
                "fsync": fsync,
                "topics": [{"name": topic, "partitions": indexes} for topic, indexes in by_topic(names).items()],
                "producers": [{"producer_id": one.id, "producer_epoch": one.epoch} for one in producers],
            }
            answer = await leaders.call(leader, names, SINK_AUDIT, 0, request)
            if answer.error_code:
                code = ErrorCode(answer.error_code)
                raise ProtocolError(code, f"broker {leader} cannot vouch for the rows: {code.name}")
            counts = answer.record_counts
        rows.update(dict(zip(producers, counts, strict=True)))

    await leaders.at_each(partitions, ask)
    return rows


async def audit_here(
    hosted: Partitions, names: Iterable[TopicPartition], producers: Sequence[ProducerEpoch], *, fsync: bool
) -> list[int]:
    partitions = [hosted.led(*name) for name in names]
    rows: Counter[ProducerEpoch] = Counter()
    for partition in partitions if producers else ():
        for writer in partition.log.producers.all():
            rows[ProducerEpoch(writer.producer_id, writer.epoch)] += advance_sequence(writer.last_sequence, 1)
    if fsync:
        await asyncio.gather(*(partition.flush() for partition in partitions))
    return [rows[producer] for producer in producers]
