"""DescribeUserScramCredentials and AlterUserScramCredentials. Neither ever carries a password."""

import logging
from collections import Counter

from emberlog_broker.security.access import AccessControl
from emberlog_broker.server.handler import Body, Context, Message, handles
from emberlog_broker.server.rights import ALTER, CLUSTER, DESCRIBE, whole, with_message
from emberlog_common.kafka.protocol.errors import ErrorCode, ProtocolError
from emberlog_common.kafka.scram import MECHANISM_BY_NUMBER, Credential, check_user_name, unacceptable

logger = logging.getLogger(__name__)

_NUMBERS = {name: number for number, name in MECHANISM_BY_NUMBER.items()}


@handles("describe_user_scram_credentials", 0, 0, needs=whole(DESCRIBE, CLUSTER, refuse=with_message))
async def describe_user_scram_credentials(context: Context, request: Message) -> Body:
    await context.broker.controller.refresh_if_possible()
    users, results = context.broker.gate.access.users, []
    for name, times in Counter([user.name for user in request.users or ()] or sorted(users)).items():
        if times > 1:
            result: Body = {"error_code": ErrorCode.duplicate_resource, "error_message": "the user is named twice"}
        elif name in users:
            infos = [{"mechanism": _NUMBERS[one.mechanism], "iterations": one.iterations} for one in users[name]]
            result = {"credential_infos": infos}
        else:
            result = {"error_code": ErrorCode.resource_not_found, "error_message": "there is no such user"}
        results.append({"user": name} | result)
    return {"results": results}


def _refuse_all(request: Message, error: ProtocolError) -> Body:
    names = dict.fromkeys(one.name for one in (*request.deletions, *request.upsertions))
    return {"results": [{"user": name} | with_message(request, error) for name in names]}


@handles("alter_user_scram_credentials", 0, 0, needs=whole(ALTER, CLUSTER, refuse=_refuse_all))
async def alter_user_scram_credentials(context: Context, request: Message) -> Body:
    asked: dict[str, list[tuple[Message, bool]]] = {}
    for changes, deletes in ((request.deletions, True), (request.upsertions, False)):
        for change in changes:
            asked.setdefault(change.name, []).append((change, deletes))
    results: dict[str, Body] = {}

    def alter(access: AccessControl) -> AccessControl:
        changed = {}
        for name, changes in asked.items():
            try:
                if context.broker.gate.accounts.is_filed(name) and not all(deletes for _, deletes in changes):
                    raise unacceptable("this user is in the broker's credentials file: use `emberlog passwd`")
                changed[name], results[name] = _altered(name, access.users.get(name, ()), changes), {}
            except ProtocolError as error:
                results[name] = with_message(request, error)
        return access.with_users(changed)

    try:
        await context.broker.controller.alter_access(alter)
    except ProtocolError as error:
        return _refuse_all(request, error)
    for name in (name for name, refusal in results.items() if not refusal):
        logger.info("%s changed the credentials of %r", context.session.principal, name)
    return {"results": [{"user": name} | result for name, result in results.items()]}


def _altered(name: str, before: tuple[Credential, ...], changes: list[tuple[Message, bool]]) -> tuple[Credential, ...]:
    """One user's changes are made together, or not at all."""
    check_user_name(name)
    if len({change.mechanism for change, _ in changes}) < len(changes):
        raise ProtocolError(ErrorCode.duplicate_resource, "the request changes one credential twice")
    credentials = {credential.mechanism: credential for credential in before}
    for change, deletes in changes:
        if (mechanism := MECHANISM_BY_NUMBER.get(change.mechanism)) is None:
            raise ProtocolError(ErrorCode.unsupported_sasl_mechanism, "use SCRAM-SHA-256 or SCRAM-SHA-512")
        if not deletes:
            salt, salted_password = bytes(change.salt), bytes(change.salted_password)
            credentials[mechanism] = Credential.of(mechanism, change.iterations, salt, salted_password)
        elif credentials.pop(mechanism, None) is None:
            raise ProtocolError(ErrorCode.resource_not_found, f"the user has no {mechanism} credential")
    return tuple(credentials.values())
