"""Describes the cluster and its log directories, moves replicas and elects leaders.

UnregisterBroker forgets a broker that has been drained and stopped.
"""

import shutil
from functools import partial

from emberlog_broker.metadata.machines import elections, reassignment
from emberlog_broker.metadata.machines.elections import without
from emberlog_broker.metadata.machines.image import Image
from emberlog_broker.metadata.topics import PartitionState
from emberlog_broker.server.handler import Body, Context, Message, handles
from emberlog_broker.server.rights import ALTER, ANY_CLIENT, CLUSTER, DESCRIBE, every_partition, whole, with_message
from emberlog_common.kafka.protocol.errors import ErrorCode, ProtocolError

_BROKERS, _CONTROLLERS = 1, 2
_ELECTIONS = {0: elections.elect_preferred, 1: elections.elect_unclean}


@handles("describe_cluster", 0, 2, needs=ANY_CLIENT)
def describe_cluster(context: Context, request: Message) -> Body:
    broker, image = context.broker, context.broker.metadata.image
    if request.endpoint_type != _BROKERS:
        known = request.endpoint_type == _CONTROLLERS
        code = ErrorCode.mismatched_endpoint_type if known else ErrorCode.unsupported_endpoint_type
        return {"error_code": code, "error_message": "this is a broker's endpoint"}
    body = {
        "cluster_id": broker.directory.cluster_id,
        "controller_id": broker.metadata.controller_id,
        "brokers": [
            {"broker_id": node.node_id, "host": node.host, "port": node.port, "rack": node.rack, "is_fenced": fenced}
            for node_id in sorted(image.brokers)
            if (node := broker.metadata.registered_node(node_id, context.listener))
            and (not (fenced := not image.is_serving(node_id)) or request.include_fenced_brokers)
        ],
    }
    if request.include_cluster_authorized_operations:
        body["cluster_authorized_operations"] = context.session.operations(CLUSTER)
    return body


@handles("describe_log_dirs", 1, 4, needs=whole(DESCRIBE, CLUSTER))
def describe_log_dirs(context: Context, request: Message) -> Body:
    broker, path = context.broker, context.broker.directory.path
    try:
        usage = shutil.disk_usage(path)
    except OSError:
        return {"results": [{"log_dir": str(path), "error_code": ErrorCode.kafka_storage_error}]}
    wanted = {(topic.topic, index) for topic in request.topics or () for index in topic.partitions}
    topics: dict[str, list[Body]] = {}
    for partition in broker.partitions:
        if request.topics is None or (partition.topic, partition.index) in wanted:
            described = {"partition_index": partition.index, "partition_size": partition.log.size}
            topics.setdefault(partition.topic, []).append(described)
    result = {
        "log_dir": str(path),
        "topics": [{"name": name, "partitions": partitions} for name, partitions in topics.items()],
        "total_bytes": usage.total,
        "usable_bytes": usage.free,
    }
    return {"results": [result]}


@handles("unregister_broker", 0, 0, needs=whole(ALTER, CLUSTER, refuse=with_message))
async def unregister_broker(context: Context, request: Message) -> Body:
    try:
        await context.broker.controller.unregister(request.broker_id)
    except ProtocolError as error:
        return {"error_code": error.code, "error_message": str(error)}
    return {}


def _refuse(request: Message, error: ProtocolError) -> Body:
    return with_message(request, error) | {"responses": [every_partition(topic, error) for topic in request.topics]}


@handles("alter_partition_reassignments", 0, 1, needs=whole(ALTER, CLUSTER, refuse=_refuse))
async def alter_partition_reassignments(context: Context, request: Message) -> Body:
    may_resize, responses = request.allow_replication_factor_change, []
    for topic in request.topics:
        changes = {p.partition_index: partial(_reassign, p.replicas, may_resize) for p in topic.partitions}
        refusals = await context.broker.controller.alter_partitions(topic.name, changes)
        answers = [
            {"partition_index": index}
            | ({"error_code": refusal.code, "error_message": str(refusal)} if refusal else {})
            for index, refusal in refusals.items()
        ]
        responses.append({"name": topic.name, "partitions": answers})
    return {"allow_replication_factor_change": may_resize, "responses": responses}


def _reassign(target: list[int] | None, may_resize: bool, state: PartitionState, image: Image) -> PartitionState:
    if target is None:
        return reassignment.cancel(state)
    if not may_resize and len(target) != len(state.target or state.replicas):
        raise ProtocolError(ErrorCode.invalid_replication_factor, "the request may not change the replication factor")
    return reassignment.begin(state, tuple(target), image)


@handles("list_partition_reassignments", 0, 0, needs=whole(DESCRIBE, CLUSTER, refuse=with_message))
async def list_partition_reassignments(context: Context, request: Message) -> Body:
    broker, topics = context.broker, []
    try:
        await broker.controller.refresh()
    except ProtocolError as error:
        return {"error_code": error.code, "error_message": str(error)}
    wanted = {(topic.name, index) for topic in request.topics or () for index in topic.partition_indexes}
    for topic in broker.topics:
        moving = [
            {
                "partition_index": index,
                "replicas": state.replicas,
                "adding_replicas": state.adding,
                "removing_replicas": without(state.replicas, state.target),
            }
            for index, state in enumerate(topic.partitions)
            if state.target and (request.topics is None or (topic.name, index) in wanted)
        ]
        if moving:
            topics.append({"name": topic.name, "partitions": moving})
    return {"topics": topics}


def _refuse_election(request: Message, error: ProtocolError) -> Body:
    refusal = with_message(request, error)
    results = [
        {"topic": topic.topic, "partition_result": [{"partition_id": index} | refusal for index in topic.partitions]}
        for topic in request.topic_partitions or ()
    ]
    return {"error_code": error.code, "replica_election_results": results}


@handles("elect_leaders", 0, 2, needs=whole(ALTER, CLUSTER, refuse=_refuse_election))
async def elect_leaders(context: Context, request: Message) -> Body:
    broker, elect = context.broker, _ELECTIONS.get(request.election_type)
    if elect is None:
        return {"error_code": ErrorCode.invalid_request}
    everything = request.topic_partitions is None
    if everything:
        try:
            await broker.controller.refresh()
        except ProtocolError as error:
            return {"error_code": error.code}
        wanted = [(topic.name, range(len(topic.partitions))) for topic in broker.topics]
    else:
        wanted = [(topic.topic, topic.partitions) for topic in request.topic_partitions]
    results = []
    for name, indexes in wanted:
        refusals = await broker.controller.alter_partitions(name, dict.fromkeys(indexes, elect))
        answers = [
            {"partition_id": index} | ({"error_code": refusal.code, "error_message": str(refusal)} if refusal else {})
            for index, refusal in refusals.items()
            if not (everything and refusal and refusal.code == ErrorCode.election_not_needed)
        ]
        results.append({"topic": name, "partition_result": answers})
    return {"replica_election_results": results}
