"""Replicate: serves a follower."""

from emberlog_broker.replication.fetch_session import FetchSession
from emberlog_broker.replication.replicate_api import REPLICATE
from emberlog_broker.server.handler import Body, Context, Message, handles
from emberlog_broker.server.rights import CLUSTER, CLUSTER_ACTION, whole
from emberlog_common.kafka.protocol.errors import ErrorCode


@handles(REPLICATE, 0, 0, needs=whole(CLUSTER_ACTION, CLUSTER))
async def replicate(context: Context, request: Message) -> Body:
    broker = context.broker
    if request.node_id == broker.node_id or broker.metadata.peer(request.node_id) is None:
        return {"error_code": ErrorCode.broker_id_not_registered}
    session = broker.fetch_sessions.get(request.node_id)
    if request.is_full:
        if session:
            session.close()
        session = FetchSession(request, broker.topics, broker.partitions, broker.tasks)
        broker.fetch_sessions[request.node_id] = session
    elif session is None or session.session_id != request.session_id:
        return {"error_code": ErrorCode.fetch_session_id_not_found}
    return {"partitions": await session.answer(request.partitions, request.max_wait)}
