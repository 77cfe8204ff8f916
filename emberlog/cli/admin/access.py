"""`emberlog acl ...` and `user ...`, for the brokers, and `emberlog passwd`, for a file of users."""

import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from emberlog import admin
from emberlog.cli.options import AsJson, Broker, find_connection, require_text, text_option
from emberlog.cli.output import print_rows
from emberlog_common.errors import EmberlogError

if TYPE_CHECKING:
    from emberlog_common.kafka.acls import Acl, Operation, Resource

acl_app = typer.Typer(no_args_is_help=True, help="Say who may do what on the brokers.")

_MAX_PASSWORD_LENGTH = 1024

user_app = typer.Typer(no_args_is_help=True, help="Create, list and delete the users who log in to brokers.")

Name = Annotated[str, typer.Argument(metavar="NAME", callback=require_text)]
Offline = Annotated[
    Path | None,
    typer.Option(
        metavar="FILE.properties",
        help="Ask no broker: write to the data directory or the ZooKeeper that these broker settings name.",
    ),
]


def _names(flag: str, what: str, metavar: str = "NAME") -> Any:
    return text_option(*flag.split(), metavar=metavar, help=f"{what} Repeatable.")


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
Host = Annotated[str | None, text_option(metavar="IP", help="Only from this address.")]


@acl_app.command("allow", help="Let a user do each operation on each resource that has it.")
@acl_app.command("deny", help="Forbid a user each operation on each resource that has it. A deny beats any allow.")
def create_acls(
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
    admin.access.create_acls(find_connection(servers), acls)
    _print_acls(acls, as_json=False)


@acl_app.command("list")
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
    from emberlog_common.kafka.acls import ANY, MATCH, AclFilter

    resources: Sequence[tuple[int, str | None]] = _resources(topic, group, transactional_id, cluster)
    who = None if user is None else _principal(user)
    filters = [AclFilter(kind, name, MATCH, who) for kind, name in resources or [(ANY, None)]]
    _print_acls(
        {acl for wanted in filters for acl in admin.access.find_acls(find_connection(servers), wanted)}, as_json
    )


@acl_app.command("delete")
def delete_acls(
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
    if not (deleted := admin.access.delete_acls(find_connection(servers), filters)):
        raise EmberlogError(f"no {_word(permission)} matches: `emberlog acl list` shows them all")
    _print_acls(deleted, as_json=False)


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


def _print_acls(acls: Iterable["Acl"], as_json: bool) -> None:
    rows = [
        (principal, _word(permission), _word(operation), _word(kind), name, _word(pattern), host)
        for kind, name, pattern, principal, host, operation, permission in acls
    ]
    print_rows(_COLUMNS, sorted(rows, key=lambda row: (row[0], row[3:], row[1:3])), as_json)


def _word(member: Any) -> str:
    return str(member.name.lower().replace("_", "-"))


@user_app.command("create")
def create_user(name: Name, servers: Broker = None, offline: Offline = None) -> None:
    """Create a user. The password is asked for, or read from standard input."""
    print(f"Created user {name}{_set_password(name, servers, offline, is_new=True)}")


@user_app.command("set-password")
def set_password(name: Name, servers: Broker = None, offline: Offline = None) -> None:
    """Give a user a new password. Connections that have logged in stay."""
    print(f"Set the password of {name}{_set_password(name, servers, offline, is_new=False)}")


@user_app.command("list")
def list_users(servers: Broker = None, as_json: AsJson = False) -> None:
    """List the users."""
    from emberlog_common.kafka.scram import MECHANISM_BY_NUMBER

    users = admin.access.list_users(find_connection(servers))
    rows = [(name, [MECHANISM_BY_NUMBER.get(number) for number in sorted(users[name])]) for name in sorted(users)]
    print_rows(("name", "mechanisms"), rows, as_json)


@user_app.command("delete")
def delete_user(name: Name, servers: Broker = None) -> None:
    """Delete a user, and end its connections. Its ACLs stay."""
    admin.access.delete_user(find_connection(servers), name)
    print(f"Deleted user {name}")


def passwd(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="Made if it does not exist.")],
    user: Annotated[str, typer.Argument(metavar="USER")],
    delete: Annotated[bool, typer.Option("--delete", help="Remove the user.")] = False,
    read_only: Annotated[
        bool | None,
        typer.Option("--read-only/--read-write", help="Whether the user may only read. [default: as before, or write]"),
    ] = None,
) -> None:
    """Set a password in a file for --credentials. It is asked for, or read from standard input."""
    from emberlog_common.http.credentials import check_name, new_hashes, read_users, write_users

    check_name(user)
    users, readers = read_users(file) if delete or file.exists() else ({}, frozenset())
    if read_only is not None:
        readers = readers | {user} if read_only else readers - {user}
    if not delete:
        users[user] = new_hashes(_read_password())
    elif users.pop(user, None) is None:
        raise EmberlogError(f"{file} has no user {user}")
    write_users(file, users, readers & users.keys())
    print(f"Removed {user} from {file}" if delete else f"Set the password of {user} in {file}")


def _set_password(name: str, servers: str | None, offline: Path | None, *, is_new: bool) -> str:
    """Returns the end of the sentence that says so."""
    from emberlog_common.properties import read_properties

    if offline:
        return f" in {admin.access.set_password_offline(read_properties(offline), name, _read_password, is_new)}"
    admin.access.set_password(find_connection(servers), name, _read_password, is_new)
    return ""


def _read_password() -> str:
    """Reads the terminal or standard input, since anyone can see a command's arguments."""
    if sys.stdin.isatty():
        password = str(typer.prompt("Password", hide_input=True, confirmation_prompt=True))
    else:
        password = sys.stdin.buffer.readline(8 * _MAX_PASSWORD_LENGTH).decode(errors="surrogateescape").rstrip("\r\n")
    if not (0 < len(password) <= _MAX_PASSWORD_LENGTH and password.isprintable()):
        raise EmberlogError(f"a password is one line of 1 to {_MAX_PASSWORD_LENGTH} printable characters, in UTF-8")
    return password
