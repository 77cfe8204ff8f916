"""`emberlog passwd`."""

from pathlib import Path
from typing import Annotated

import typer

from emberlog.cli.password import read_password
from emberlog_common.errors import EmberlogError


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
        users[user] = new_hashes(read_password())
    elif users.pop(user, None) is None:
        raise EmberlogError(f"{file} has no user {user}")
    write_users(file, users)
    print(f"Removed {user} from {file}" if delete else f"Set the password of {user} in {file}")
