"""DeleteTopics, by name or by id."""

from collections import Counter
from uuid import UUID

from emberlog_broker.metadata.topics import Topic
from emberlog_broker.server.handler import Body, Context, Message, handles
from emberlog_broker.server.rights import CHECKED_INSIDE, DELETE, TOPIC
from emberlog_common.kafka.protocol.errors import ErrorCode, ProtocolError


@handles("delete_topics", 1, 6, needs=CHECKED_INSIDE)
async def delete_topics(context: Context, request: Message) -> Body:
    broker, answers = context.broker, []
    if context.version >= 6:
        asked = Counter((wanted.name, wanted.topic_id) for wanted in request.topics)
    else:
        asked = Counter((name, None) for name in request.topic_names)
    for (name, topic_id), times in asked.items():
        try:
            if not broker.settings["delete.topic.enable"]:
                code = ErrorCode.topic_deletion_disabled if context.version >= 3 else ErrorCode.invalid_request
                raise ProtocolError(code, "delete.topic.enable is false")
            if times > 1:
                raise ProtocolError(ErrorCode.invalid_request, "the request names this topic twice")
            await broker.controller.refresh()
            topic = _find(context, name, topic_id)
            if topic.name in broker.internal_topics:
                raise ProtocolError(ErrorCode.invalid_request, f"the broker cannot work without {topic.name}")
            await broker.controller.delete_topic(topic.topic_id)
            answers.append({"name": topic.name, "topic_id": topic.topic_id})
        except ProtocolError as error:
            answers.append({"name": name, "topic_id": topic_id, "error_code": error.code, "error_message": str(error)})
    return {"responses": answers}


def _find(context: Context, name: str | None, topic_id: UUID | None) -> Topic:
    if (name is None) == (topic_id is None):
        raise ProtocolError(ErrorCode.invalid_request, "give either a topic's name or its id")
    if name is not None:
        context.session.require(DELETE, TOPIC, name)
        return context.broker.topics.require(name)
    if (topic := context.broker.topics.by_id(topic_id)) is None:
        raise ProtocolError(ErrorCode.unknown_topic_id)
    if not context.session.may(DELETE, TOPIC, topic.name):
        raise ProtocolError(context.session.refusal(DELETE, TOPIC, topic.name).code)  # its message names the topic
    return topic
