"""The exactly-once sink's extension APIs."""

from collections.abc import Awaitable

from emberlog_broker.server.handler import Body, Context, Message, handles
from emberlog_broker.server.rights import TOPIC, TRANSACTIONAL_ID, WRITE, whole, with_message
from emberlog_broker.transactions.machines.sink_transitions import Caller
from emberlog_broker.transactions.machines.state import ProducerEpoch
from emberlog_broker.transactions.sinks import SinkOutcome
from emberlog_common.kafka.protocol.errors import ProtocolError
from emberlog_common.kafka.protocol.extensions import SINK_ABORT, SINK_BEGIN, SINK_COMMIT

_OWNER = whole(WRITE, TRANSACTIONAL_ID, "sink_id", with_message)


@handles(SINK_BEGIN, 0, 0, needs=_OWNER)
async def sink_begin(context: Context, request: Message) -> Body:
    for topic in request.topics:
        if not context.session.may(WRITE, TOPIC, topic.name):
            return with_message(request, context.session.refusal(WRITE, TOPIC, topic.name))
    partitions = {(topic.name, index) for topic in request.topics for index in topic.partitions}
    return await _answer(context.broker.sinks.begin(_caller(request), request.batch_id, partitions, request.timeout_ms))


@handles(SINK_COMMIT, 0, 0, needs=_OWNER)
async def sink_commit(context: Context, request: Message) -> Body:
    winners = {
        ProducerEpoch(winner.producer_id, winner.producer_epoch): winner.record_count for winner in request.winners
    }
    return await _answer(context.broker.sinks.commit(_caller(request), request.batch_id, winners, fsync=request.fsync))


@handles(SINK_ABORT, 0, 0, needs=_OWNER)
async def sink_abort(context: Context, request: Message) -> Body:
    return await _answer(context.broker.sinks.abort(_caller(request)))


def _caller(request: Message) -> Caller:
    return Caller(request.sink_id, request.run_id, request.one_off)


async def _answer(call: Awaitable[SinkOutcome]) -> Body:
    try:
        outcome = await call
    except ProtocolError as error:
        return {"error_code": error.code, "error_message": str(error)}
    body: Body = {"last_batch_id": outcome.last_batch_id}
    if outcome.already_committed:
        body["already_committed"] = True
    if outcome.producer:
        body["producer_id"], body["producer_epoch"] = outcome.producer
    return body
