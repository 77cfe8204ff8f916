"""`emberlog user ...`, for the brokers' users, and `emberlog passwd`, for a file of users."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from emberlog.cli.options import AsJson, Broker, find_connection, require_text
from emberlog.cli.output import print_rows
from emberlog_common.errors import EmberlogError

_MAX_PASSWORD_LENGTH = 1024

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
    from emberlog.admin import access
    from emberlog_common.kafka.scram import MECHANISM_BY_NUMBER

    users = access.list_users(find_connection(servers))
    rows = [(name, [MECHANISM_BY_NUMBER.get(number) for number in users[name]]) for name in sorted(users)]
    print_rows(("name", "mechanisms"), rows, as_json)


@app.command()
def delete(name: Name, servers: Broker = None) -> None:
    """Delete a user, and end its connections. Its ACLs stay."""
    from emberlog.admin import access

    access.delete_user(find_connection(servers), name)
    print(f"Deleted user {name}")


def passwd(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="Made if it does not exist.")],
    user: Annotated[str, typer.Argument(metavar="USER")],
    delete: Annotated[bool, typer.Option("--delete", help="Remove the user.")] = False,
) -> None:
    """Set a password in a file for --credentials. It is asked for, or read from standard input."""
    from emberlog_common.http.credentials import check_name, new_hashes, read_users, write_users

    check_name(user)
    users = read_users(file) if delete or file.exists() else {}
    if not delete:
        users[user] = new_hashes(_read_password())
    elif users.pop(user, None) is None:
        raise EmberlogError(f"{file} has no user {user}")
    write_users(file, users)
    print(f"Removed {user} from {file}" if delete else f"Set the password of {user} in {file}")


def _set_password(name: str, servers: str | None, offline: Path | None, *, is_new: bool) -> str:
    """Returns the end of the sentence that says so."""
    from emberlog.admin import access
    from emberlog_common.properties import read_properties

    if offline:
        return f" in {access.set_password_offline(read_properties(offline), name, _read_password, is_new)}"
    access.set_password(find_connection(servers), name, _read_password, is_new)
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
