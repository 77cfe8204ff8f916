"""What clients ask of a transaction coordinator.

A producer sends InitProducerId, AddPartitionsToTxn, AddOffsetsToTxn and EndTxn. An operator sends ListTransactions,
DescribeTransactions and DescribeProducers, in which a sink shows up while it has open attempts.
"""

from emberlog_broker.metadata.topics import TopicPartition
from emberlog_broker.server.handler import Body, Context, Message, handles
from emberlog_broker.server.rights import (
    CHECKED_INSIDE,
    CLUSTER,
    CLUSTER_ACTION,
    DESCRIBE,
    GROUP,
    READ,
    TOPIC,
    TRANSACTIONAL_ID,
    WRITE,
    whole,
)
from emberlog_broker.transactions.machines.state import ProducerEpoch, TransactionState
from emberlog_broker.transactions.shard import unavailable
from emberlog_broker.transactions.storage import by_topic
from emberlog_common.clock import wall_clock_ms
from emberlog_common.kafka.acls import Operation
from emberlog_common.kafka.protocol.errors import ErrorCode, ProtocolError

_NO_PRODUCER = {"producer_id": -1, "producer_epoch": -1}
_FIRST_END_THAT_BUMPS = 5
_FIRST_ADD_FROM_BROKERS = 4
_OWNER = whole(WRITE, TRANSACTIONAL_ID, "transactional_id")
# The last two are Kafka's passing states, which no transaction is ever seen in.
_STATE_LABELS = {*(state.label for state in TransactionState), "Dead", "PrepareEpochFence"}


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


# Version 2 filters by a client's regular expression, which could hold up the loop.
@handles("list_transactions", 0, 1, needs=CHECKED_INSIDE)
def list_transactions(context: Context, request: Message) -> Body:
    states, producer_ids = set(request.state_filters), set(request.producer_id_filters)
    now_ms = wall_clock_ms()
    listed = [
        {"transactional_id": found.name, "producer_id": found.producer.id, "transaction_state": found.state.label}
        for found in context.broker.transactions.transactions()
        if (not states or found.state.label in states)
        and (not producer_ids or found.producer.id in producer_ids)
        and (request.duration_filter < 0 or now_ms - found.started_ms > request.duration_filter)
        and context.session.may(DESCRIBE, TRANSACTIONAL_ID, found.name)
    ]
    return {"unknown_state_filters": sorted(states - _STATE_LABELS), "transaction_states": listed}


@handles("describe_transactions", 0, 0, needs=CHECKED_INSIDE)
def describe_transactions(context: Context, request: Message) -> Body:
    return {"transaction_states": [_describe(context, name) for name in dict.fromkeys(request.transactional_ids)]}


@handles("describe_producers", 0, 0, needs=CHECKED_INSIDE)
def describe_producers(context: Context, request: Message) -> Body:
    wanted = by_topic({(topic.name, index) for topic in request.topics for index in topic.partition_indexes})
    topics = [
        {"name": topic, "partitions": [_producers(context, topic, index) for index in indexes]}
        for topic, indexes in wanted.items()
    ]
    return {"topics": topics}


def _describe(context: Context, name: str) -> Body:
    try:
        context.session.require(DESCRIBE, TRANSACTIONAL_ID, name)
        ledger = context.broker.transactions.shard_for(name).ledger
    except ProtocolError as error:
        return {"transactional_id": name, "error_code": error.code}
    found = [ledger.transactions[name]] if name in ledger.transactions else ledger.attempts(name)
    if not found:
        return {"transactional_id": name, "error_code": ErrorCode.transactional_id_not_found}
    oldest = min(found, key=lambda transaction: transaction.started_ms)
    topics = by_topic({partition for transaction in found for partition in transaction.partitions})
    return {
        "transactional_id": name,
        "transaction_state": oldest.state.label,
        "transaction_timeout": oldest.timeout_ms,
        "transaction_start_time": oldest.started_ms,
        "producer_id": oldest.producer.id,
        "producer_epoch": oldest.producer.epoch,
        "topics": [
            {"topic": topic, "partitions": indexes}
            for topic, indexes in topics.items()
            if context.session.may(DESCRIBE, TOPIC, topic)
        ],
    }


def _producers(context: Context, topic: str, index: int) -> Body:
    try:
        context.session.require(READ, TOPIC, topic)
        partition = context.broker.partition(topic, index)
    except ProtocolError as error:
        return {"partition_index": index, "error_code": error.code, "error_message": str(error)}
    producers = [
        {
            "producer_id": producer.producer_id,
            "producer_epoch": producer.epoch,
            "last_sequence": producer.last_sequence,
            "last_timestamp": producer.last_timestamp,
            "coordinator_epoch": producer.coordinator_epoch,
            "current_txn_start_offset": -1 if producer.transaction_start is None else producer.transaction_start,
        }
        for producer in partition.log.producers.all()
    ]
    return {"partition_index": index, "active_producers": producers}
