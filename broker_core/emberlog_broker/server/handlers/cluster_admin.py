"""DescribeCluster, DescribeLogDirs, and UnregisterBroker, which forgets a broker that has been drained and stopped."""

import shutil

from emberlog_broker.server.handler import Body, Context, Message, handles
from emberlog_broker.server.rights import ALTER, ANY_CLIENT, CLUSTER, DESCRIBE, whole, with_message
from emberlog_common.kafka.protocol.errors import ErrorCode, ProtocolError

_BROKERS, _CONTROLLERS = 1, 2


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
