"""The rights that an API needs. No handler can be declared without them.

A guard stands before its handler while ACLs are on, so that what is refused never reaches it. Rights are checked
before existence: a client learns nothing about what it may not see.
"""

import inspect
from collections.abc import Awaitable, Callable
from typing import Any

from emberlog_broker.server.handler import Body, Context, Guard, Handle, Message, Unguarded
from emberlog_common.kafka.acls import CLUSTER_NAME, Operation, Resource
from emberlog_common.kafka.protocol.errors import ProtocolError

BEFORE_LOGIN, ANY_CLIENT, CHECKED_INSIDE = Unguarded.BEFORE_LOGIN, Unguarded.ANY_CLIENT, Unguarded.CHECKED_INSIDE

TOPIC, GROUP, CLUSTER, TRANSACTIONAL_ID = Resource.TOPIC, Resource.GROUP, Resource.CLUSTER, Resource.TRANSACTIONAL_ID
READ, WRITE, CREATE, DELETE = Operation.READ, Operation.WRITE, Operation.CREATE, Operation.DELETE
ALTER, DESCRIBE, CLUSTER_ACTION = Operation.ALTER, Operation.DESCRIBE, Operation.CLUSTER_ACTION
DESCRIBE_CONFIGS, ALTER_CONFIGS = Operation.DESCRIBE_CONFIGS, Operation.ALTER_CONFIGS

Refuse = Callable[[Message, ProtocolError], Body]
"""The answer to a request, or to one item of it, that is refused."""


def with_code(_: Message, error: ProtocolError) -> Body:
    return {"error_code": error.code}


def with_message(_: Message, error: ProtocolError) -> Body:
    return {"error_code": error.code, "error_message": str(error)}


def whole(
    operation: Operation,
    resource: Resource,
    field: str | None = None,
    refuse: Refuse = with_code,
    *,
    or_on_cluster: Operation | None = None,
) -> Guard:
    """The request needs a right on the resource that its `field` names, or on the cluster."""

    def guard(handle: Handle, context: Context, request: Message) -> Any:
        session, name = context.session, getattr(request, field) if field else CLUSTER_NAME
        if session.may(operation, resource, name) or (or_on_cluster and session.may(or_on_cluster, CLUSTER)):
            return handle(context, request)
        return refuse(request, session.refusal(operation, resource, name))

    return guard


def each(
    operation: Operation,
    resource: Resource,
    field: str,
    refuse: Refuse,
    *,
    into: str | None = None,
    named_by: str = "name",
    or_on_cluster: Operation | None = None,
) -> Guard:
    """Each item of the request's `field` needs the right. Refusals join the handler's answers in its field `into`."""

    def guard(handle: Handle, context: Context, request: Message) -> Any:
        session, allowed, refused = context.session, [], []
        if or_on_cluster and session.may(or_on_cluster, CLUSTER):
            return handle(context, request)
        for item in getattr(request, field):
            name = item if isinstance(item, str) else getattr(item, named_by)
            if session.may(operation, resource, name):
                allowed.append(item)
            else:
                refused.append(refuse(item, session.refusal(operation, resource, name)))
        setattr(request, field, allowed)
        answer = handle(context, request)
        return _joined(answer, into or field, refused) if refused else answer

    return guard


def every_partition(topic: Message, error: ProtocolError) -> Body:
    """Refuses each partition, for the APIs whose topics have a `name`, and `partitions` with a `partition_index`."""
    refused = [{"partition_index": one.partition_index, "error_code": error.code} for one in topic.partitions]
    return {"name": topic.name, "partitions": refused}


def named(topic: Message, error: ProtocolError) -> Body:
    return {"name": topic.name} | with_message(topic, error)


def _joined(answer: Any, field: str, refused: list[Body]) -> Body | Awaitable[Body]:
    def join(body: Body) -> Body:
        return body if body.get("error_code") else body | {field: [*body.get(field, ()), *refused]}

    async def join_later() -> Body:
        return join(await answer)

    return join_later() if inspect.isawaitable(answer) else join(answer)
