"""ListConfigResources: the things that have settings."""

from emberlog_broker.server.handler import Body, Context, Message, handles
from emberlog_broker.server.handlers.describe_configs import BROKER_RESOURCE, TOPIC_RESOURCE
from emberlog_broker.server.rights import CLUSTER, DESCRIBE_CONFIGS, whole


@handles(
    "list_config_resources", 1, 1, needs=whole(DESCRIBE_CONFIGS, CLUSTER)
)  # version 0 lists only client-metrics subscriptions
def list_config_resources(context: Context, request: Message) -> Body:
    names = {
        TOPIC_RESOURCE: [topic.name for topic in context.broker.topics],
        BROKER_RESOURCE: [str(node_id) for node_id in context.broker.metadata.live_brokers],
    }
    return {
        "config_resources": [
            {"resource_type": kind, "resource_name": name}
            for kind in dict.fromkeys(request.resource_types or names)
            for name in names.get(kind, ())
        ]
    }
