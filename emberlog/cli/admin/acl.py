"""`emberlog acl ...`."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Annotated, Any

import typer

from emberlog.cli.options import AsJson, Broker, find_connection, require_text
from emberlog.cli.output import print_rows
from emberlog_common.errors import EmberlogError

if TYPE_CHECKING:
    from emberlog_common.kafka.acls import Acl, Operation, Resource

app = typer.Typer(no_args_is_help=True, help="Say who may do what on the brokers.")


def _names(flag: str, what: str, metavar: str = "NAME") -> Any:
    return typer.Option(*flag.split(), metavar=metavar, callback=require_text, help=f"{what} Repeatable.")


_USER = typer.Argument(metavar="USER", callback=require_text, help="NAME or User:NAME; * is everybody.")
_OPERATIONS = "read, write, create, delete, alter, describe, describe-configs, alter-configs, cluster-action, idempotent-write or all"  # noqa: E501
_COLUMNS = ("principal", "permission", "operation", "resource", "name", "pattern", "host")

User = Annotated[str, _USER]
AnyUser = Annotated[str | None, _USER]
Operations = Annotated[list[str] | None, _names("--operation -o", f"{_OPERATIONS}.", "OPERATION,...")]
Topics = Annotated[list[str] | None, _names("--topic", "A topic; * is all of them.")]
Groups = Annotated[list[str] | None, _names("--group", "A consumer group.")]
Ids = Annotated[list[str] | None, _names("--transactional-id", "A transactional id.")]
OnCluster = Annotated[bool, typer.Option("--cluster", help="The cluster itself.")]
Prefixed = Annotated[bool, typer.Option("--prefixed", help="Each name stands for all that begin with it.")]
Host = Annotated[str | None, typer.Option(metavar="IP", callback=require_text, help="Only from this address.")]


@app.command("allow", help="Let a user do each operation on each resource that has it.")
@app.command("deny", help="Forbid a user each operation on each resource that has it. A deny beats any allow.")
def create(
    context: typer.Context,
    user: User,
    operation: Operations = None,
    topic: Topics = None,
    group: Groups = None,
    transactional_id: Ids = None,
    cluster: OnCluster = False,
    prefixed: Prefixed = False,
    host: Host = None,
    servers: Broker = None,
) -> None:
    from emberlog.admin.access import create_acls
    from emberlog_common.kafka.acls import OPERATIONS_OF, WILDCARD, Acl, Operation, Permission

    resources, operations = _resources(topic, group, transactional_id, cluster), _operations(operation)
    if not (resources and operations):
        raise typer.BadParameter("give --operation, and --topic, --group, --transactional-id or --cluster")
    permission = Permission[str(context.info_name).upper()]
    acls = [
        Acl.checked(kind, name, _pattern(kind, name, prefixed), _principal(user), host or WILDCARD, one, permission)
        for kind, name in resources
        for one in operations
        if one is Operation.ALL or one in OPERATIONS_OF[kind]
    ]
    if unused := set(operations) - {acl.operation for acl in acls}:
        raise typer.BadParameter(f"none of these resources has the operation {_word(min(unused))}")
    if bare := {kind for kind, _ in resources} - {acl.resource for acl in acls}:
        known = ", ".join(map(_word, OPERATIONS_OF[min(bare)]))
        raise typer.BadParameter(f"a {_word(min(bare))} has none of these operations, only {known}")
    create_acls(find_connection(servers), acls)
    _print(acls, as_json=False)


@app.command("list")
def list_acls(
    user: AnyUser = None,
    topic: Topics = None,
    group: Groups = None,
    transactional_id: Ids = None,
    cluster: OnCluster = False,
    servers: Broker = None,
    as_json: AsJson = False,
) -> None:
    """List the ACLs: all, or those of a user, or those that bear on some resources."""
    from emberlog.admin.access import find_acls
    from emberlog_common.kafka.acls import ANY, MATCH, AclFilter

    resources: Sequence[tuple[int, str | None]] = _resources(topic, group, transactional_id, cluster)
    who = None if user is None else _principal(user)
    filters = [AclFilter(kind, name, MATCH, who) for kind, name in resources or [(ANY, None)]]
    _print({acl for wanted in filters for acl in find_acls(find_connection(servers), wanted)}, as_json)


@app.command()
def delete(
    user: AnyUser = None,
    operation: Operations = None,
    topic: Topics = None,
    group: Groups = None,
    transactional_id: Ids = None,
    cluster: OnCluster = False,
    prefixed: Prefixed = False,
    host: Host = None,
    deny: Annotated[bool, typer.Option("--deny", help="Delete denies, and not allows.")] = False,
    servers: Broker = None,
) -> None:
    """Delete the allows that match all that is given, and list them."""
    from emberlog.admin.access import delete_acls
    from emberlog_common.kafka.acls import ANY, AclFilter, Pattern, Permission

    resources = _resources(topic, group, transactional_id, cluster)
    if user is None and not resources:
        raise typer.BadParameter("give a user, or --topic, --group, --transactional-id or --cluster")
    operations: Sequence[int] = _operations(operation)
    patterns: list[tuple[int, str | None, int]] = [
        (kind, name, _pattern(kind, name, prefixed)) for kind, name in resources
    ]
    who, permission = None if user is None else _principal(user), Permission.DENY if deny else Permission.ALLOW
    filters = [
        AclFilter(*pattern, who, host, one, permission)
        for pattern in patterns or [(ANY, None, Pattern.PREFIXED if prefixed else ANY)]
        for one in operations or [ANY]
    ]
    if not (deleted := delete_acls(find_connection(servers), filters)):
        raise EmberlogError(f"no {_word(permission)} matches: `emberlog acl list` shows them all")
    _print(deleted, as_json=False)


def _resources(
    topics: list[str] | None, groups: list[str] | None, ids: list[str] | None, cluster: bool
) -> list[tuple["Resource", str]]:
    from emberlog_common.kafka.acls import CLUSTER_NAME, Resource

    given = {Resource.TOPIC: topics, Resource.GROUP: groups, Resource.TRANSACTIONAL_ID: ids}
    named = [(kind, name) for kind, names in given.items() for name in names or ()]
    return [*named, (Resource.CLUSTER, CLUSTER_NAME)] if cluster else named


def _pattern(kind: "Resource", name: str, prefixed: bool) -> int:
    from emberlog_common.kafka.acls import Pattern, Resource

    if name.endswith("*") and (prefixed or (name != "*" and kind is Resource.TOPIC)):
        raise typer.BadParameter(f"{name!r}: a * is all names only when it stands alone; for a prefix, use --prefixed")
    return Pattern.PREFIXED if prefixed and kind is not Resource.CLUSTER else Pattern.LITERAL


def _operations(given: list[str] | None) -> list["Operation"]:
    from emberlog_common.kafka.acls import Operation

    known = {operation.label.lower(): operation for operation in Operation}
    try:
        return [known[word.strip().lower().replace("-", "")] for text in given or () for word in text.split(",")]
    except KeyError as error:
        raise typer.BadParameter(f"an operation is {_OPERATIONS}, not {error.args[0]!r}") from None


def _principal(user: str) -> str:
    return user if user.startswith("User:") else f"User:{user}"


def _print(acls: Iterable["Acl"], as_json: bool) -> None:
    rows = [
        (principal, _word(permission), _word(operation), _word(kind), name, _word(pattern), host)
        for kind, name, pattern, principal, host, operation, permission in acls
    ]
    print_rows(_COLUMNS, sorted(rows, key=lambda row: (row[0], row[3:], row[1:3])), as_json)


def _word(member: Any) -> str:
    return str(member.name.lower().replace("_", "-"))
