"""What a producer asks of its coordinator: InitProducerId, AddPartitionsToTxn, AddOffsetsToTxn and EndTxn."""

from emberlog_broker.metadata.topics import TopicPartition
from emberlog_broker.server.handler import Body, Context, Message, handles
from emberlog_broker.server.rights import (
    CHECKED_INSIDE,
    CLUSTER,
    CLUSTER_ACTION,
    GROUP,
    READ,
    TOPIC,
    TRANSACTIONAL_ID,
    WRITE,
    whole,
)
from emberlog_broker.transactions.machines.state import ProducerEpoch
from emberlog_broker.transactions.shard import unavailable
from emberlog_common.kafka.acls import Operation
from emberlog_common.kafka.protocol.errors import ErrorCode, ProtocolError

_NO_PRODUCER = {"producer_id": -1, "producer_epoch": -1}
_FIRST_END_THAT_BUMPS = 5
_FIRST_ADD_FROM_BROKERS = 4
_OWNER = whole(WRITE, TRANSACTIONAL_ID, "transactional_id")


# Version 6 is two-phase commit, which we do not offer.
@handles("init_producer_id", 0, 5, needs=CHECKED_INSIDE)
async def init_producer_id(context: Context, request: Message) -> Body:
    coordinator = context.broker.transactions
    claimed = ProducerEpoch(request.producer_id, request.producer_epoch)
    if (claimed.id < 0) != (claimed.epoch < 0):
        return {"error_code": ErrorCode.invalid_request, **_NO_PRODUCER}
    try:
        if request.transactional_id is not None:
            context.session.require(WRITE, TRANSACTIONAL_ID, request.transactional_id)
        elif not context.session.may_on_some(WRITE, TOPIC):
            context.session.require(Operation.IDEMPOTENT_WRITE, CLUSTER)
        producer = await coordinator.init_producer(
            request.transactional_id, claimed if claimed.id >= 0 else None, request.transaction_timeout
        )
    except ProtocolError as error:
        return {"error_code": _code(error, knows_fenced=context.version >= 4), **_NO_PRODUCER}
    return {"producer_id": producer.id, "producer_epoch": producer.epoch}


@handles("add_partitions_to_txn", 0, 4, needs=CHECKED_INSIDE)
async def add_partitions_to_txn(context: Context, request: Message) -> Body:
    if context.version >= _FIRST_ADD_FROM_BROKERS:
        results = [await _admit(context, wanted) for wanted in request.transactions]
        code = (
            ErrorCode.none if context.session.may(CLUSTER_ACTION, CLUSTER) else ErrorCode.cluster_authorization_failed
        )
        return {"error_code": code, "results_by_transaction": results}
    coordinator = context.broker.transactions
    topics, name = request.v3_and_below_topics, request.v3_and_below_transactional_id
    if not context.session.may(WRITE, TRANSACTIONAL_ID, name):
        code = context.session.refusal(WRITE, TRANSACTIONAL_ID, name).code
        return {"results_by_topic_v3_and_below": _results(topics, code, {})}
    partitions = {(topic.name, index) for topic in topics for index in topic.partitions}
    refused: dict[TopicPartition, ErrorCode] = {}
    for partition in partitions:
        try:
            context.session.require(WRITE, TOPIC, partition[0])
            coordinator.check_partition(*partition)
        except ProtocolError as error:
            refused[partition] = error.code
    code = ErrorCode.operation_not_attempted if refused else ErrorCode.none
    if not refused:
        producer = ProducerEpoch(request.v3_and_below_producer_id, request.v3_and_below_producer_epoch)
        try:
            await coordinator.add_partitions(name, producer, partitions)
        except ProtocolError as error:
            code = _code(error, knows_fenced=context.version >= 2)
    return {"results_by_topic_v3_and_below": _results(topics, code, refused)}


async def _admit(context: Context, wanted: Message) -> Body:
    """A leader asks whether it may take a write."""
    coordinator = context.broker.transactions
    producer, code = ProducerEpoch(wanted.producer_id, wanted.producer_epoch), ErrorCode.none
    targets = {(topic.name, index) for topic in wanted.topics for index in topic.partitions}
    try:
        context.session.require(CLUSTER_ACTION, CLUSTER)
        for target in targets:
            coordinator.check_partition(*target)
        await coordinator.admit(wanted.transactional_id, producer, targets, joins=not wanted.verify_only).committed()
    except ProtocolError as error:
        code = error.code
    return {"transactional_id": wanted.transactional_id, "topic_results": _results(wanted.topics, code, {})}


def _results(topics: list[Message], code: ErrorCode, refused: dict[TopicPartition, ErrorCode]) -> list[Body]:
    return [
        {
            "name": topic.name,
            "results_by_partition": [
                {"partition_index": index, "partition_error_code": refused.get((topic.name, index), code)}
                for index in topic.partitions
            ],
        }
        for topic in topics
    ]


@handles("add_offsets_to_txn", 0, 4, needs=(_OWNER, whole(READ, GROUP, "group_id")))
async def add_offsets_to_txn(context: Context, request: Message) -> Body:
    offsets = context.broker.internal_topics["__consumer_offsets"]
    try:
        await offsets.ensure()
    except ProtocolError as error:
        return {"error_code": unavailable(error).code}
    try:
        await context.broker.transactions.add_partitions(
            request.transactional_id,
            ProducerEpoch(request.producer_id, request.producer_epoch),
            {(offsets.name, offsets.index_for(request.group_id))},
        )
    except ProtocolError as error:
        return {"error_code": _code(error, knows_fenced=context.version >= 2)}
    return {}


@handles("end_txn", 0, 5, needs=_OWNER)
async def end_txn(context: Context, request: Message) -> Body:
    try:
        successor = await context.broker.transactions.end_transaction(
            request.transactional_id,
            ProducerEpoch(request.producer_id, request.producer_epoch),
            request.committed,
            bumps=context.version >= _FIRST_END_THAT_BUMPS,
        )
    except ProtocolError as error:
        return {"error_code": _code(error, knows_fenced=context.version >= 2), **_NO_PRODUCER}
    return {"producer_id": successor.id, "producer_epoch": successor.epoch}


def _code(error: ProtocolError, *, knows_fenced: bool) -> ErrorCode:
    return (
        ErrorCode.invalid_producer_epoch if error.code == ErrorCode.producer_fenced and not knows_fenced else error.code
    )
