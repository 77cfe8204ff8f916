"""DescribeTopicPartitions: Metadata in pages."""

from emberlog_broker.server.handler import Body, Context, Message, handles
from emberlog_broker.server.handlers.metadata import describe_topic, visible_topics, why_absent
from emberlog_broker.server.rights import CHECKED_INSIDE, DESCRIBE, TOPIC

_MAX_PAGE_PARTITIONS = 2000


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
