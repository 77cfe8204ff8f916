"""CreateTopics, CreatePartitions and DeleteTopics."""

from collections import Counter
from uuid import UUID

from emberlog_broker.metadata.machines.placement import Assignment, check_partition_limit
from emberlog_broker.metadata.topics import Topic
from emberlog_broker.server.broker import Broker
from emberlog_broker.server.handler import Body, Context, Message, handles
from emberlog_broker.server.handlers.configs import topic_entries
from emberlog_broker.server.rights import ALTER, CHECKED_INSIDE, CREATE, DELETE, DESCRIBE_CONFIGS, TOPIC, each, named
from emberlog_common.kafka.protocol.errors import ErrorCode, ProtocolError

_USE_DEFAULT = -1


def _refuse(wanted: Message, error: ProtocolError) -> Body:
    return named(wanted, error) | {"configs": ()}


@handles("create_topics", 2, 7, needs=each(CREATE, TOPIC, "topics", _refuse, or_on_cluster=CREATE))
async def create_topics(context: Context, request: Message) -> Body:
    broker, answers = context.broker, []
    await broker.controller.refresh_if_possible()  # so that a broker that has just started gets its share
    asked = Counter(wanted.name for wanted in request.topics)
    total = sum(len(wanted.assignments) or max(_partition_count(broker, wanted), 1) for wanted in request.topics)
    for wanted in {wanted.name: wanted for wanted in request.topics}.values():
        try:
            check_partition_limit(total)
            if asked[wanted.name] > 1:
                raise ProtocolError(ErrorCode.invalid_request, "the request names this topic twice")
            answers.append(await _create(context, wanted, request.validate_only))
        except ProtocolError as error:
            answers.append(_refuse(wanted, error))
    return {"topics": answers}


async def _create(context: Context, wanted: Message, validate_only: bool) -> Body:
    broker = context.broker
    if wanted.name in broker.internal_topics and broker.topics.get(wanted.name) is None:
        raise ProtocolError(ErrorCode.invalid_request, f"the broker creates {wanted.name} itself")
    if broker.topics.get(wanted.name) is not None:  # first, or a cluster that lacks a broker would blame the replicas
        raise ProtocolError(ErrorCode.topic_already_exists, f"Topic '{wanted.name}' already exists.")
    configs = {config.name: config.value for config in wanted.configs}
    if None in configs.values():
        raise ProtocolError(ErrorCode.invalid_config, "a topic setting needs a value")
    assignment = _assignment(broker, wanted)
    topic = await broker.controller.create_topic(wanted.name, assignment, configs, validate_only=validate_only)
    created = {"name": topic.name, "topic_id": None if validate_only else topic.topic_id}
    if not context.session.may(DESCRIBE_CONFIGS, TOPIC, topic.name):
        return created | {"topic_config_error_code": ErrorCode.topic_authorization_failed, "configs": ()}
    shown = ("name", "value", "read_only", "config_source")
    return created | {
        "num_partitions": len(assignment),
        "replication_factor": len(assignment[0]),
        "configs": [{key: entry[key] for key in shown} for entry in topic_entries(broker.settings, configs)],
    }


def _partition_count(broker: Broker, wanted: Message) -> int:
    return int(broker.settings["num.partitions"] if wanted.num_partitions == _USE_DEFAULT else wanted.num_partitions)


def _assignment(broker: Broker, wanted: Message) -> Assignment:
    if not wanted.assignments:
        replicas = wanted.replication_factor
        replicas = broker.settings["default.replication.factor"] if replicas == _USE_DEFAULT else replicas
        return broker.controller.assign(_partition_count(broker, wanted), replicas)
    if wanted.num_partitions != _USE_DEFAULT or wanted.replication_factor != _USE_DEFAULT:
        problem = "give either an assignment, or a partition count and a replication factor"
        raise ProtocolError(ErrorCode.invalid_request, problem)
    by_index = {assigned.partition_index: assigned.broker_ids for assigned in wanted.assignments}
    if sorted(by_index) != list(range(len(wanted.assignments))):
        raise ProtocolError(ErrorCode.invalid_replica_assignment, "partitions must be numbered from 0 without gaps")
    return [by_index[index] for index in range(len(by_index))]


@handles("create_partitions", 0, 3, needs=each(ALTER, TOPIC, "topics", named, into="results"))
async def create_partitions(context: Context, request: Message) -> Body:
    broker, results = context.broker, []
    asked = Counter(wanted.name for wanted in request.topics)
    growth = (wanted.count - len(t.partitions) for wanted in request.topics if (t := broker.topics.get(wanted.name)))
    total = sum(max(count, 0) for count in growth)
    for name, wanted in {wanted.name: wanted for wanted in request.topics}.items():
        try:
            check_partition_limit(total)
            if asked[name] > 1:
                raise ProtocolError(ErrorCode.invalid_request, "the request names this topic twice")
            if name in broker.internal_topics:
                raise ProtocolError(ErrorCode.invalid_request, f"growing {name} would move its keys")
            assignment = None if wanted.assignments is None else [a.broker_ids for a in wanted.assignments]
            await broker.controller.grow_topic(name, wanted.count, assignment, validate_only=request.validate_only)
            results.append({"name": name})
        except ProtocolError as error:
            results.append({"name": name, "error_code": error.code, "error_message": str(error)})
    return {"results": results}


@handles("delete_topics", 1, 6, needs=CHECKED_INSIDE)
async def delete_topics(context: Context, request: Message) -> Body:
    broker, answers = context.broker, []
    if context.version >= 6:
        asked = Counter((wanted.name, wanted.topic_id) for wanted in request.topics)
    else:
        asked = Counter((name, None) for name in request.topic_names)
    for (name, topic_id), times in asked.items():
        try:
            if not broker.settings["delete.topic.enable"]:
                code = ErrorCode.topic_deletion_disabled if context.version >= 3 else ErrorCode.invalid_request
                raise ProtocolError(code, "delete.topic.enable is false")
            if times > 1:
                raise ProtocolError(ErrorCode.invalid_request, "the request names this topic twice")
            await broker.controller.refresh()
            topic = _find(context, name, topic_id)
            if topic.name in broker.internal_topics:
                raise ProtocolError(ErrorCode.invalid_request, f"the broker cannot work without {topic.name}")
            await broker.controller.delete_topic(topic.topic_id)
            answers.append({"name": topic.name, "topic_id": topic.topic_id})
        except ProtocolError as error:
            answers.append({"name": name, "topic_id": topic_id, "error_code": error.code, "error_message": str(error)})
    return {"responses": answers}


def _find(context: Context, name: str | None, topic_id: UUID | None) -> Topic:
    if (name is None) == (topic_id is None):
        raise ProtocolError(ErrorCode.invalid_request, "give either a topic's name or its id")
    if name is not None:
        context.session.require(DELETE, TOPIC, name)
        return context.broker.topics.require(name)
    if (topic := context.broker.topics.by_id(topic_id)) is None:
        raise ProtocolError(ErrorCode.unknown_topic_id)
    if not context.session.may(DELETE, TOPIC, topic.name):
        raise ProtocolError(context.session.refusal(DELETE, TOPIC, topic.name).code)  # its message names the topic
    return topic
