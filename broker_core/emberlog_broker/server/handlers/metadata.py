"""Where things are.

Metadata gives brokers, topics and leaders, and may create a topic. DescribeTopicPartitions gives topics in pages.
FindCoordinator tells which broker leads the internal partition that holds a group or a transactional id.
"""

from collections.abc import Awaitable

from emberlog_broker.groups.coordinator import OFFSETS_TOPIC
from emberlog_broker.metadata.topics import NO_LEADER, Topic, check_topic_name
from emberlog_broker.server.broker import Broker
from emberlog_broker.server.handler import Body, Context, Message, handles
from emberlog_broker.server.rights import CHECKED_INSIDE, CLUSTER, CREATE, DESCRIBE, GROUP, TOPIC, TRANSACTIONAL_ID
from emberlog_broker.settings.broker_table import MAX_PARTITIONS_PER_REQUEST
from emberlog_common.kafka.protocol.errors import ErrorCode, ProtocolError

_MAX_PAGE_PARTITIONS = 2000
_TOPIC_BY_KEY_TYPE = {0: OFFSETS_TOPIC, 1: "__transaction_state"}
_FIRST_BATCHED_VERSION = 4


@handles("metadata", 0, 13, needs=CHECKED_INSIDE)
def metadata(context: Context, request: Message) -> Body | Awaitable[Body]:
    broker = context.broker
    creates = request.allow_auto_topic_creation and broker.settings["auto.create.topics.enable"]
    if request.topics and (creates or broker.controller.clustered):
        names = (wanted.name for wanted in request.topics if wanted.name is not None and wanted.topic_id is None)
        missing = [name for name in dict.fromkeys(names) if broker.topics.get(name) is None]
        if missing := [name for name in missing if context.session.may(DESCRIBE, TOPIC, name)]:
            return _find_and_answer(context, request, missing, creates)
    return _answer(context, request, {})


async def _find_and_answer(context: Context, request: Message, missing: list[str], creates: bool) -> Body:
    broker, settings, failures = context.broker, context.broker.settings, {}
    try:
        await broker.controller.refresh()  # another broker may have just created them
    except ProtocolError:
        return _answer(context, request, dict.fromkeys(missing, ErrorCode.leader_not_available))
    missing = [name for name in missing if creates and broker.topics.get(name) is None]
    for name in missing[: MAX_PARTITIONS_PER_REQUEST // settings["num.partitions"]]:
        try:
            if not context.session.may(CREATE, CLUSTER):
                context.session.require(CREATE, TOPIC, name)
            if name in broker.internal_topics:
                await broker.internal_topics[name].ensure()
            else:
                assignment = broker.controller.assign(
                    settings["num.partitions"], settings["default.replication.factor"]
                )
                await broker.controller.create_topic(name, assignment, {})
        except ProtocolError as error:
            failures[name] = error.code
    return _answer(context, request, failures)


def _answer(context: Context, request: Message, failures: dict[str, ErrorCode]) -> Body:
    broker = context.broker
    if request.topics is None or (context.version == 0 and not request.topics):
        topics = [describe_topic(broker, topic) for topic in visible_topics(context)]
    else:
        topics = _requested(context, request.topics, failures)
    if request.include_topic_authorized_operations:
        for topic in topics:
            if topic.get("error_code") != ErrorCode.topic_authorization_failed:
                topic["topic_authorized_operations"] = context.session.operations(TOPIC, topic.get("name", ""))
    body = {
        "brokers": [node._asdict() for node in broker.metadata.serving_nodes(context.listener)],
        "cluster_id": broker.directory.cluster_id,
        "controller_id": broker.metadata.controller_id,
        "topics": topics,
    }
    if 8 <= context.version <= 10 and request.include_cluster_authorized_operations:
        body["cluster_authorized_operations"] = context.session.operations(CLUSTER)
    return body


def visible_topics(context: Context) -> list[Topic]:
    return [topic for topic in context.broker.topics if context.session.may(DESCRIBE, TOPIC, topic.name)]


def _requested(context: Context, wanted_topics: list[Message], failures: dict[str, ErrorCode]) -> list[Body]:
    broker, session, answers = context.broker, context.session, []
    for wanted in dict.fromkeys(wanted.topic_id or wanted.name for wanted in wanted_topics):
        by_name = isinstance(wanted, str)
        topic = broker.topics.get(wanted) if by_name else broker.topics.by_id(wanted)
        name, asked = topic.name if topic else wanted, {"name" if by_name else "topic_id": wanted}
        if (topic or by_name) and not session.may(DESCRIBE, TOPIC, name):
            answers.append(asked | {"error_code": session.refusal(DESCRIBE, TOPIC, name).code})
        elif topic:
            answers.append(describe_topic(broker, topic))
        else:
            code = (failures.get(name) or why_absent(name)) if by_name else ErrorCode.unknown_topic_id
            answers.append(asked | {"error_code": code})
    return answers


def why_absent(name: str) -> ErrorCode:
    try:
        check_topic_name(name)
    except ProtocolError as error:
        return error.code
    return ErrorCode.unknown_topic_or_partition


def describe_topic(broker: Broker, topic: Topic, first: int = 0, end: int | None = None) -> Body:
    image = broker.metadata.image
    absent = (NO_LEADER, broker.node_id if broker.controller.is_cut_off else NO_LEADER)
    return {
        "name": topic.name,
        "topic_id": topic.topic_id,
        "is_internal": topic.name in broker.internal_topics,
        "partitions": [
            {
                "partition_index": index,
                "error_code": ErrorCode.leader_not_available if state.leader in absent else ErrorCode.none,
                "leader_id": NO_LEADER if state.leader in absent else state.leader,
                "leader_epoch": state.leader_epoch,
                "replica_nodes": state.replicas,
                "isr_nodes": state.isr,
                "offline_replicas": [replica for replica in state.replicas if not image.is_serving(replica)],
            }
            for index, state in enumerate(topic.partitions[first:end], first)
        ],
    }


@handles("describe_topic_partitions", 0, 0, needs=CHECKED_INSIDE)
async def describe_topic_partitions(context: Context, request: Message) -> Body:
    await context.broker.controller.refresh_if_possible()
    broker, cursor = context.broker, request.cursor
    names = sorted({wanted.name for wanted in request.topics or visible_topics(context)})
    start_name, start_index = (cursor.topic_name, max(cursor.partition_index, 0)) if cursor else ("", 0)
    room = max(min(request.response_partition_limit, _MAX_PAGE_PARTITIONS), 1)
    topics: list[Body] = []
    for name in (name for name in names if name >= start_name):
        topic, first = broker.topics.get(name), start_index if name == start_name else 0
        if not context.session.may(DESCRIBE, TOPIC, name):
            topics.append({"name": name, "error_code": context.session.refusal(DESCRIBE, TOPIC, name).code})
            continue
        allowed = {"topic_authorized_operations": context.session.operations(TOPIC, name)}
        if topic is None:
            topics.append({"name": name, "error_code": why_absent(name), **allowed})
            continue
        if room:
            described = describe_topic(broker, topic, first, first + room)
            for partition, state in zip(described["partitions"], topic.partitions[first:], strict=False):
                partition |= {"eligible_leader_replicas": state.elr, "last_known_elr": state.last_known}
            topics.append(described | allowed)
        if first + room < len(topic.partitions):
            return {"topics": topics, "next_cursor": {"topic_name": name, "partition_index": first + room}}
        room -= max(len(topic.partitions) - first, 0)
    return {"topics": topics}


@handles("find_coordinator", 0, 6, needs=CHECKED_INSIDE)
async def find_coordinator(context: Context, request: Message) -> Body:
    if context.version < _FIRST_BATCHED_VERSION:
        return await _coordinator(context, request.key_type, request.key)
    return {
        "coordinators": [
            {"key": key} | await _coordinator(context, request.key_type, key) for key in request.coordinator_keys
        ]
    }


async def _coordinator(context: Context, key_type: int, key: str) -> Body:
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
