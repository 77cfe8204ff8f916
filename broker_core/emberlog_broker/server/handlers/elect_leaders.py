"""ElectLeaders: back to the preferred replica, or, where there is no leader, to one that may lack records."""

from emberlog_broker.metadata.machines import elections
from emberlog_broker.server.handler import Body, Context, Message, handles
from emberlog_broker.server.rights import ALTER, CLUSTER, whole, with_message
from emberlog_common.kafka.protocol.errors import ErrorCode, ProtocolError

_ELECTIONS = {0: elections.elect_preferred, 1: elections.elect_unclean}


def _refuse(request: Message, error: ProtocolError) -> Body:
    refusal = with_message(request, error)
    results = [
        {"topic": topic.topic, "partition_result": [{"partition_id": index} | refusal for index in topic.partitions]}
        for topic in request.topic_partitions or ()
    ]
    return {"error_code": error.code, "replica_election_results": results}


@handles("elect_leaders", 0, 2, needs=whole(ALTER, CLUSTER, refuse=_refuse))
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
