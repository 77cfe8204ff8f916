"""Replicate: serves a follower."""

from emberlog_broker.replication.fetch_session import FetchSession
from emberlog_broker.replication.replicate_api import REPLICATE
from emberlog_broker.server.handler import Body, Context, Message, handles
from emberlog_broker.server.rights import CLUSTER, CLUSTER_ACTION, whole
from emberlog_common.kafka.protocol.errors import ErrorCode


@handles(REPLICATE, 0, 0, needs=whole(CLUSTER_ACTION, CLUSTER))
async def replicate(context: Context, request: Message) -> Body:
    broker = context.broker
    if request.node_id == broker.node_id or broker.controller.peer(request.node_id) is None:
        return {"error_code": ErrorCode.broker_id_not_registered}
    feed = broker.feeds.get(request.node_id)
    if request.is_full:
        if feed:
            feed.close()
        feed = broker.feeds[request.node_id] = FetchSession(
            broker, request.node_id, request.broker_epoch, request.session_id
        )
    elif feed is None or feed.session_id != request.session_id:
        return {"error_code": ErrorCode.fetch_session_id_not_found}
    return {"partitions": await feed.answer(request.partitions, request.max_wait)}
