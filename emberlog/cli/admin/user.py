"""`emberlog user ...`. A password is hashed here, so not even the broker sees it."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from emberlog.cli.options import AsJson, Broker
from emberlog.cli.output import print_rows, require_text
from emberlog.cli.password import read_password
from emberlog_common.errors import EmberlogError
from emberlog_common.kafka.connection import Connection

if TYPE_CHECKING:
    from emberlog_broker.security.access import AccessControl

app = typer.Typer(no_args_is_help=True, help="Create, list and delete the users who log in to brokers.")

Name = Annotated[str, typer.Argument(metavar="NAME", callback=require_text)]
Offline = Annotated[
    Path | None,
    typer.Option(
        metavar="FILE.properties",
        help="Ask no broker: write to the data directory or the ZooKeeper that these broker settings name.",
    ),
]


@app.command()
def create(name: Name, servers: Broker = None, offline: Offline = None) -> None:
    """Create a user. The password is asked for, or read from standard input."""
    print(f"Created user {name}{_set_password(name, servers, offline, is_new=True)}")


@app.command("set-password")
def set_password(name: Name, servers: Broker = None, offline: Offline = None) -> None:
    """Give a user a new password. Connections that have logged in stay."""
    print(f"Set the password of {name}{_set_password(name, servers, offline, is_new=False)}")


@app.command("list")
def list_users(servers: Broker = None, as_json: AsJson = False) -> None:
    """List the users."""
    from emberlog_common.kafka.scram import MECHANISM_BY_NUMBER

    users = _users(Connection.find(servers), "list the users")
    rows = [(name, [MECHANISM_BY_NUMBER.get(number) for number in users[name]]) for name in sorted(users)]
    print_rows(("name", "mechanisms"), rows, as_json)


@app.command()
def delete(name: Name, servers: Broker = None) -> None:
    """Delete a user, and end its connections. Its ACLs stay."""
    from emberlog.cli.access_admin import call, check

    users = _users(Connection.find(servers), action := f"delete user {name!r}")
    _check_existence(name, name in users, is_new=False)
    deletions = [{"name": name, "mechanism": number} for number in users[name]]
    check(action, call(Connection.find(servers), "alter_user_scram_credentials", 0, {"deletions": deletions}).results)
    print(f"Deleted user {name}")


def _set_password(name: str, servers: str | None, offline: Path | None, *, is_new: bool) -> str:
    """Returns the end of the sentence that says so."""
    from emberlog.cli.access_admin import call, check
    from emberlog_common.kafka import scram as credentials

    credentials.check_user_name(name)
    if offline:
        return f" in {_set_offline(name, offline, is_new=is_new)}"
    action = f"create user {name!r}" if is_new else f"set the password of {name!r}"
    _check_existence(name, name in _users(Connection.find(servers), action), is_new=is_new)
    password, iterations, upsertions = read_password().encode(), credentials.DEFAULT_ITERATIONS, []
    for number, mechanism in credentials.MECHANISM_BY_NUMBER.items():
        salted = credentials.salted(mechanism, password, salt := credentials.new_salt(), iterations)
        upsertions.append({"mechanism": number, "iterations": iterations, "salt": salt, "salted_password": salted})
    request = {"upsertions": [{"name": name, **upsertion} for upsertion in upsertions]}
    check(action, call(Connection.find(servers), "alter_user_scram_credentials", 0, request).results)
    return ""


def _set_offline(name: str, settings_file: Path, *, is_new: bool) -> str:
    from emberlog_broker.metadata.offline import alter_access
    from emberlog_common.kafka.scram import HASHES, Credential
    from emberlog_common.properties import read_properties

    settings, password = read_properties(settings_file), read_password().encode()
    credentials = tuple(Credential.from_password(mechanism, password) for mechanism in HASHES)

    def change(access: "AccessControl") -> "AccessControl":
        _check_existence(name, name in access.users, is_new=is_new)
        return access.with_users({name: credentials})

    return alter_access(settings, change)


def _users(connection: Connection, action: str) -> dict[str, list[int]]:
    """With the numbers of their mechanisms."""
    from emberlog.cli.access_admin import call, check

    answer = call(connection, "describe_user_scram_credentials", 0, {"users": None})
    check(action, [answer, *answer.results])
    return {result.user: [info.mechanism for info in result.credential_infos] for result in answer.results}


def _check_existence(name: str, exists: bool, *, is_new: bool) -> None:
    if exists and is_new:
        raise EmberlogError(f"user {name!r} already exists: `emberlog user set-password` changes the password")
    if not (exists or is_new):
        raise EmberlogError(f"user {name!r} does not exist")
