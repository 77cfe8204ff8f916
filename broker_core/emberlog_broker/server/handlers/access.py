"""Creates, describes and deletes ACLs and users' SCRAM credentials. No request or answer ever carries a password."""

import logging
from collections import Counter, defaultdict

from emberlog_broker.security.access import AccessControl
from emberlog_broker.server.handler import Body, Context, Message, handles
from emberlog_broker.server.rights import ALTER, CLUSTER, DESCRIBE, whole, with_message
from emberlog_common.kafka.acls import MATCH, Acl, AclFilter
from emberlog_common.kafka.protocol.errors import ErrorCode, ProtocolError
from emberlog_common.kafka.scram import MECHANISM_BY_NUMBER, Credential, check_user_name, unacceptable

logger = logging.getLogger(__name__)

_MAX_FILTERS = 1000  # one with no name walks all the ACLs
_NUMBERS = {name: number for number, name in MECHANISM_BY_NUMBER.items()}


def _refuse_creations(request: Message, error: ProtocolError) -> Body:
    return {"results": [with_message(creation, error) for creation in request.creations]}


def _refuse_deletions(request: Message, error: ProtocolError) -> Body:
    return {"filter_results": [with_message(wanted, error) for wanted in request.filters]}


@handles("create_acls", 1, 3, needs=whole(ALTER, CLUSTER, refuse=_refuse_creations))
async def create_acls(context: Context, request: Message) -> Body:
    results: list[Body] = []
    added: list[Acl] = []
    try:
        _check_enabled(context)
        for one in request.creations:
            what = one.resource_type, one.resource_name, one.resource_pattern_type
            try:
                added.append(Acl.checked(*what, one.principal, one.host, one.operation, one.permission_type))
                results.append({})
            except ProtocolError as error:
                results.append(with_message(one, error))
        await context.broker.controller.alter_access(lambda access: access.with_acls((*access.acls, *added)))
    except ProtocolError as error:
        return _refuse_creations(request, error)
    logger.info("%s created %d ACLs", context.session.principal, len(added))
    return {"results": results}


@handles("describe_acls", 1, 3, needs=whole(DESCRIBE, CLUSTER, refuse=with_message))
async def describe_acls(context: Context, request: Message) -> Body:
    try:
        _check_enabled(context)
        wanted = _filter(request)
    except ProtocolError as error:
        return with_message(request, error)
    await context.broker.controller.refresh_if_possible()
    by_pattern = defaultdict(list)
    for acl in filter(wanted.matches, context.broker.gate.access.acls):
        by_pattern[acl.resource, acl.name, acl.pattern].append(_entry(acl))
    return {"resources": [_pattern(*pattern) | {"acls": entries} for pattern, entries in by_pattern.items()]}


@handles("delete_acls", 1, 3, needs=whole(ALTER, CLUSTER, refuse=_refuse_deletions))
async def delete_acls(context: Context, request: Message) -> Body:
    results: list[Body] = []

    def delete(access: AccessControl) -> AccessControl:
        results.clear()
        deleted: set[Acl] = set()
        by_name = defaultdict(list)
        for acl in access.acls:
            by_name[acl.name].append(acl)
        for wanted in request.filters:
            try:
                one = _filter(wanted)
                among = access.acls if one.name is None or one.pattern == MATCH else by_name[one.name]
                deleted.update(found := list(filter(one.matches, among)))
                results.append({"matching_acls": [_pattern(*acl[:3]) | _entry(acl) for acl in found]})
            except ProtocolError as error:
                results.append(with_message(wanted, error))
        return access.with_acls(acl for acl in access.acls if acl not in deleted)

    try:
        _check_enabled(context)
        if len(request.filters) > _MAX_FILTERS:
            raise ProtocolError(ErrorCode.policy_violation, f"a request may have {_MAX_FILTERS} filters")
        await context.broker.controller.alter_access(delete)
    except ProtocolError as error:
        return _refuse_deletions(request, error)
    count = sum(len(result.get("matching_acls", ())) for result in results)
    logger.info("%s deleted %d ACLs", context.session.principal, count)
    return {"filter_results": results}


def _check_enabled(context: Context) -> None:
    if context.broker.gate.authorizer is None:
        raise ProtocolError(ErrorCode.security_disabled, "ACLs are off: set authorizer.class.name=StandardAuthorizer")


def _filter(wanted: Message) -> AclFilter:
    what = wanted.resource_type_filter, wanted.resource_name_filter, wanted.pattern_type_filter
    who = wanted.principal_filter, wanted.host_filter
    return AclFilter(*what, *who, wanted.operation, wanted.permission_type).checked()


def _pattern(resource: int, name: str, pattern: int) -> Body:
    return {"resource_type": resource, "resource_name": name, "pattern_type": pattern}


def _entry(acl: Acl) -> Body:
    return {"principal": acl.principal, "host": acl.host, "operation": acl.operation, "permission_type": acl.permission}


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


def _refuse_users(request: Message, error: ProtocolError) -> Body:
    names = dict.fromkeys(one.name for one in (*request.deletions, *request.upsertions))
    return {"results": [{"user": name} | with_message(request, error) for name in names]}


@handles("alter_user_scram_credentials", 0, 0, needs=whole(ALTER, CLUSTER, refuse=_refuse_users))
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
        return _refuse_users(request, error)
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
