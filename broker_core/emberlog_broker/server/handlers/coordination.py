"""What a broker asks of another: WriteTxnMarkers, SinkAudit, Replicate and CopyRange. A backup sends HoldCommits."""

from collections import defaultdict
from collections.abc import Mapping

from emberlog_broker.metadata.machines.image import PartitionId
from emberlog_broker.metadata.topics import NO_EPOCH, TopicPartition
from emberlog_broker.replication.fetch_session import REPLICATE, FetchSession
from emberlog_broker.replication.repair import COPY_RANGE, as_body, copy_of
from emberlog_broker.server.handler import Body, Context, Message, handles
from emberlog_broker.server.rights import (
    ALTER,
    CLUSTER,
    CLUSTER_ACTION,
    whole,
    with_message,
)
from emberlog_broker.transactions.leaders import audit_here
from emberlog_broker.transactions.machines.state import ProducerEpoch
from emberlog_broker.transactions.markers import EndMarker
from emberlog_common.kafka.protocol.errors import ErrorCode, ProtocolError
from emberlog_common.kafka.protocol.extensions import HOLD_COMMITS, SINK_AUDIT


def _marked(wanted: Message, codes: Mapping[TopicPartition, int]) -> Body:
    topics = [
        {
            "name": topic.name,
            "partitions": [
                {"partition_index": index, "error_code": codes[topic.name, index]} for index in topic.partition_indexes
            ],
        }
        for topic in wanted.topics
    ]
    return {"producer_id": wanted.producer_id, "topics": topics}


def _refuse_markers(request: Message, error: ProtocolError) -> Body:
    return {"markers": [_marked(wanted, defaultdict(lambda: error.code)) for wanted in request.markers]}


@handles("write_txn_markers", 1, 1, needs=whole(CLUSTER_ACTION, CLUSTER, refuse=_refuse_markers, or_on_cluster=ALTER))
async def write_txn_markers(context: Context, request: Message) -> Body:
    results = []
    for wanted in request.markers:
        producer = ProducerEpoch(wanted.producer_id, wanted.producer_epoch)
        names = {(topic.name, index) for topic in wanted.topics for index in topic.partition_indexes}
        marker = EndMarker(producer, wanted.transaction_result, wanted.coordinator_epoch)
        codes = await context.broker.markers.write_here(marker, names)
        results.append(_marked(wanted, codes))
    return {"markers": results}


@handles(SINK_AUDIT, 0, 0, needs=whole(CLUSTER_ACTION, CLUSTER))
async def sink_audit(context: Context, request: Message) -> Body:
    names = {(topic.name, index) for topic in request.topics for index in topic.partitions}
    producers = [ProducerEpoch(one.producer_id, one.producer_epoch) for one in request.producers]
    try:
        return {"record_counts": await audit_here(context.broker.partitions, names, producers, fsync=request.fsync)}
    except ProtocolError as error:
        return {"error_code": error.code}


@handles(HOLD_COMMITS, 0, 0, needs=whole(CLUSTER_ACTION, CLUSTER, refuse=with_message))
async def hold_commits(context: Context, request: Message) -> Body:
    coordinator = context.broker.transactions
    try:
        if request.duration_ms:
            held = await coordinator.holds.begin(request.hold_id, request.duration_ms, coordinator.shards)
        else:
            held = coordinator.holds.end(request.hold_id)
    except ProtocolError as error:
        return {"error_code": error.code, "error_message": str(error)}
    return {"partitions": [shard.index for shard in held]}


@handles(REPLICATE, 0, 0, needs=whole(CLUSTER_ACTION, CLUSTER))
async def replicate(context: Context, request: Message) -> Body:
    broker = context.broker
    if request.node_id == broker.node_id or broker.metadata.peer(request.node_id) is None:
        return {"error_code": ErrorCode.broker_id_not_registered}
    session = broker.fetch_sessions.get(request.node_id)
    if request.is_full:
        if session:
            session.close()
        session = FetchSession(request, broker.topics, broker.partitions, broker.tasks)
        broker.fetch_sessions[request.node_id] = session
    elif session is None or session.session_id != request.session_id:
        return {"error_code": ErrorCode.fetch_session_id_not_found}
    return {"partitions": await session.answer(request.partitions, request.max_wait)}


@handles(COPY_RANGE, 0, 0, needs=whole(CLUSTER_ACTION, CLUSTER))
def copy_range(context: Context, request: Message) -> Body:
    broker, key = context.broker, PartitionId(request.topic_id, request.partition)
    if (topic := broker.topics.by_id(key.topic_id)) is None:
        return {"error_code": ErrorCode.unknown_topic_id}
    partition = broker.partitions.by_name.get((topic.name, key.partition))
    leader_epoch = partition.leader_epoch if partition and partition.role else NO_EPOCH
    copy = copy_of(broker.directory, topic.name, key, request.offset, leader_epoch)
    return as_body(copy) if copy else {"error_code": ErrorCode.replica_not_available}
