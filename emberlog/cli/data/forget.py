"""`emberlog forget`."""

from typing import Annotated

import typer

from emberlog.cli.options import Broker, connect_admin, require_text
from emberlog_common.text import printable


def forget(
    people: Annotated[list[str], typer.Argument(metavar="ID...", callback=require_text, help="A person's id.")],
    timeout: Annotated[int, typer.Option(min=1, metavar="SECONDS", help="How long to wait for compaction.")] = 300,
    servers: Broker = None,
) -> None:
    """Make a person's personal fields unreadable for good, tell views to drop them, and wait until the key is gone."""
    from rich.console import Console

    from emberlog_connectors.personal.forgetting import announce, await_erasure, delete_keys, ensure_notices

    connection = connect_admin(servers).connection
    ensure_notices(connection)
    found = delete_keys(connection, people)
    announce(connection, set(people))
    if found:
        with Console(stderr=True).status("The fields read as null. Waiting for compaction to erase the key"):
            await_erasure(connection, set().union(*found.values()), timeout)
    for person in dict.fromkeys(people):
        if person in found:
            print(f"Forgot {printable(person)}")
        else:
            print(
                f"No key for {printable(person)}: nothing was encrypted under this id, or it is forgotten already. "
                "Views of the log were told to drop it"
            )
