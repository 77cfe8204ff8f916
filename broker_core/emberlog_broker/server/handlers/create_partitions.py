"""CreatePartitions: grows topics."""

from collections import Counter

from emberlog_broker.metadata.machines.placement import check_partition_limit
from emberlog_broker.server.handler import Body, Context, Message, handles
from emberlog_broker.server.rights import ALTER, TOPIC, each, named
from emberlog_common.kafka.protocol.errors import ErrorCode, ProtocolError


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
