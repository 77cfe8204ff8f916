"""CreateAcls, DescribeAcls and DeleteAcls."""

import logging
from collections import defaultdict

from emberlog_broker.security.access import AccessControl
from emberlog_broker.server.handler import Body, Context, Message, handles
from emberlog_broker.server.rights import ALTER, CLUSTER, DESCRIBE, whole, with_message
from emberlog_common.kafka.acls import MATCH, Acl, AclFilter
from emberlog_common.kafka.protocol.errors import ErrorCode, ProtocolError

logger = logging.getLogger(__name__)

_MAX_FILTERS = 1000  # one with no name walks all the ACLs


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
