"""A cluster's users and ACLs. A password is hashed here, so not even the broker sees it."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from emberlog_common.errors import EmberlogError
from emberlog_common.kafka import scram
from emberlog_common.kafka.acls import Acl, AclFilter, Operation, Pattern, Permission, Resource
from emberlog_common.kafka.client.cluster import Cluster
from emberlog_common.kafka.client.errors import raise_on_error
from emberlog_common.kafka.connection import Connection
from emberlog_common.kafka.protocol.codec import Message, kafka_api
from emberlog_common.text import printable

# The protocol's names for the fields of an `Acl` and of an `AclFilter`.
_ACL = ("resource_type", "resource_name", "resource_pattern_type", "principal", "host", "operation", "permission_type")
_FILTER = (*(f"{name}_filter" for name in (*_ACL[:2], "pattern_type", *_ACL[3:5])), *_ACL[5:])


def create_acls(connection: Connection, acls: Iterable[Acl]) -> None:
    request = {"creations": [dict(zip(_ACL, acl, strict=True)) for acl in acls]}
    _check("create the ACLs", _call(connection, "create_acls", 2, request).results)


def find_acls(connection: Connection, wanted: AclFilter) -> set[Acl]:
    _check("list the ACLs", [answer := _call(connection, "describe_acls", 2, on_the_wire(wanted))])
    return set(acls_in(answer))


def acls_in(described: Message) -> list[Acl]:
    return [_received(resource, entry) for resource in described.resources for entry in resource.acls]


def delete_acls(connection: Connection, filters: Iterable[AclFilter]) -> set[Acl]:
    results = _call(connection, "delete_acls", 2, {"filters": list(map(on_the_wire, filters))}).filter_results
    _check("delete the ACLs", results)
    return {_received(acl, acl) for result in results for acl in result.matching_acls}


def on_the_wire(wanted: AclFilter) -> dict[str, Any]:
    return dict(zip(_FILTER, wanted, strict=True))


def list_users(connection: Connection, action: str = "list the users") -> dict[str, list[int]]:
    """Returns each user with the numbers of its SCRAM mechanisms."""
    answer = _call(connection, "describe_user_scram_credentials", 0, {"users": None})
    _check(action, [answer, *answer.results])
    return {result.user: [info.mechanism for info in result.credential_infos] for result in answer.results}


def delete_user(connection: Connection, name: str) -> None:
    users = list_users(connection, action := f"delete user {name!r}")
    _check_existence(name, name in users, is_new=False)
    _alter_user(connection, action, "deletions", [{"name": name, "mechanism": number} for number in users[name]])


def set_password(connection: Connection, name: str, ask_password: Callable[[], str], is_new: bool) -> None:
    """Asks for the password only once the name is known to be right."""
    scram.check_user_name(name)
    action = f"create user {name!r}" if is_new else f"set the password of {name!r}"
    _check_existence(name, name in list_users(connection, action), is_new)
    password, iterations, upsertions = ask_password().encode(), scram.DEFAULT_ITERATIONS, []
    for number, mechanism in scram.MECHANISM_BY_NUMBER.items():
        salted = scram.salted(mechanism, password, salt := scram.new_salt(), iterations)
        upsertions.append({"mechanism": number, "iterations": iterations, "salt": salt, "salted_password": salted})
    _alter_user(connection, action, "upsertions", [{"name": name, **upsertion} for upsertion in upsertions])


def set_password_offline(settings: dict[str, str], name: str, ask_password: Callable[[], str], is_new: bool) -> str:
    """Writes to the store that a broker's settings name, which is how the first user is made. Returns where it is."""
    from emberlog_broker.metadata.offline import alter_access
    from emberlog_broker.security.access import AccessControl

    scram.check_user_name(name)
    password = ask_password().encode()
    credentials = tuple(scram.Credential.from_password(mechanism, password) for mechanism in scram.HASHES)

    def change(access: AccessControl) -> AccessControl:
        _check_existence(name, name in access.users, is_new)
        return access.with_users({name: credentials})

    return alter_access(settings, change)


def _alter_user(connection: Connection, action: str, kind: str, changes: list[dict[str, Any]]) -> None:
    """Emberlog changes all of a user's mechanisms at once. Kafka takes only one in a request."""
    with Cluster(connection) as cluster:
        requests = [changes] if cluster.is_emberlog() else [[change] for change in changes]
    for some in requests:
        _check(action, _call(connection, "alter_user_scram_credentials", 0, {kind: some}).results)


def _check_existence(name: str, exists: bool, is_new: bool) -> None:
    if exists and is_new:
        raise EmberlogError(f"user {name!r} already exists: `emberlog user set-password` changes the password")
    if not (exists or is_new):
        raise EmberlogError(f"user {name!r} does not exist")


def _received(resource: Message, entry: Message) -> Acl:
    what = Resource(resource.resource_type), resource.resource_name, Pattern(resource.pattern_type)
    return Acl(*what, entry.principal, entry.host, Operation(entry.operation), Permission(entry.permission_type))


def _call(connection: Connection, api: str, version: int, request: Mapping[str, Any]) -> Message:
    with Cluster(connection) as cluster:
        return cluster.retrying(lambda: cluster.controller().call(kafka_api(api), version, request))


def _check(action: str, results: Iterable[Message]) -> None:
    for result in results:
        if result.error_code and result.error_message:
            raise EmberlogError(f"can't {action}: {printable(result.error_message)}")
        raise_on_error(result.error_code, f"can't {action}")
