"""DescribeCluster."""

from emberlog_broker.server.handler import Body, Context, Message, handles
from emberlog_broker.server.rights import ANY_CLIENT, CLUSTER
from emberlog_common.kafka.protocol.errors import ErrorCode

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
