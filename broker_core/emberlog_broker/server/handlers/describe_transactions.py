"""ListTransactions, DescribeTransactions and DescribeProducers. A sink shows up while it has open attempts."""

from emberlog_broker.server.handler import Body, Context, Message, handles
from emberlog_broker.server.rights import CHECKED_INSIDE, DESCRIBE, READ, TOPIC, TRANSACTIONAL_ID
from emberlog_broker.transactions.machines.state import TransactionState
from emberlog_broker.transactions.storage import by_topic
from emberlog_common.clock import wall_clock_ms
from emberlog_common.kafka.protocol.errors import ErrorCode, ProtocolError

# The last two are Kafka's passing states, which no transaction is ever seen in.
_STATE_LABELS = {*(state.label for state in TransactionState), "Dead", "PrepareEpochFence"}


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
