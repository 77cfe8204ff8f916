"""DescribeLogDirs: the size of each partition, and the room on the disk."""

import shutil

from emberlog_broker.server.handler import Body, Context, Message, handles
from emberlog_broker.server.rights import CLUSTER, DESCRIBE, whole
from emberlog_common.kafka.protocol.errors import ErrorCode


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
