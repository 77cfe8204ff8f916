"""UnregisterBroker: forgets a broker that has been drained and stopped."""

from emberlog_broker.server.handler import Body, Context, Message, handles
from emberlog_broker.server.rights import ALTER, CLUSTER, whole, with_message
from emberlog_common.kafka.protocol.errors import ProtocolError


@handles("unregister_broker", 0, 0, needs=whole(ALTER, CLUSTER, refuse=with_message))
async def unregister_broker(context: Context, request: Message) -> Body:
    try:
        await context.broker.controller.unregister(request.broker_id)
    except ProtocolError as error:
        return {"error_code": error.code, "error_message": str(error)}
    return {}
