"""FindCoordinator: which broker leads the internal partition that holds a group or a transactional id."""

from emberlog_broker.groups.coordinator import OFFSETS_TOPIC
from emberlog_broker.server.handler import Body, Context, Message, handles
from emberlog_broker.server.rights import CHECKED_INSIDE, DESCRIBE, GROUP, TRANSACTIONAL_ID
from emberlog_common.kafka.protocol.errors import ErrorCode, ProtocolError

_TOPIC_BY_KEY_TYPE = {0: OFFSETS_TOPIC, 1: "__transaction_state"}
_FIRST_BATCHED_VERSION = 4


@handles("find_coordinator", 0, 6, needs=CHECKED_INSIDE)
async def find_coordinator(context: Context, request: Message) -> Body:
    if context.version < _FIRST_BATCHED_VERSION:
        return await _find(context, request.key_type, request.key)
    return {
        "coordinators": [{"key": key} | await _find(context, request.key_type, key) for key in request.coordinator_keys]
    }


async def _find(context: Context, key_type: int, key: str) -> Body:
    topic = context.broker.internal_topics.get(_TOPIC_BY_KEY_TYPE.get(key_type, ""))
    if topic is None:
        return _nobody(ErrorCode.invalid_request, f"there is no coordinator for keys of type {key_type}")
    if not context.session.may(DESCRIBE, resource := TRANSACTIONAL_ID if key_type else GROUP, key):
        refusal = context.session.refusal(DESCRIBE, resource, key)
        return _nobody(refusal.code, str(refusal))
    try:
        await topic.ensure()
        node = context.broker.metadata.serving_node(topic.leader_for(key), context.listener)
    except ProtocolError as error:
        return _nobody(ErrorCode.coordinator_not_available, str(error))
    if node is None:
        return _nobody(ErrorCode.coordinator_not_available, f"the partition of {topic.name} has no leader")
    return {"node_id": node.node_id, "host": node.host, "port": node.port}


def _nobody(code: ErrorCode, message: str) -> Body:
    return {"error_code": code, "error_message": message, "node_id": -1, "port": -1}
