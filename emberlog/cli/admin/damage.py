"""`emberlog verify` and `emberlog give-up`."""

from pathlib import Path
from typing import Annotated

import typer

from emberlog.cli.options import AsJson
from emberlog.cli.output import print_json, progress_bar
from emberlog_common.errors import EmberlogError
from emberlog_common.text import printable


def verify(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A stopped broker's data directory, or a backup.")],
    as_json: AsJson = False,
) -> None:
    """Read all of a data directory or a backup, and list what is damaged or missing. It changes nothing."""
    from emberlog.backup import verifying as backups
    from emberlog_broker import verifying as directories

    with progress_bar("Verifying") as show:
        findings = (backups if backups.is_backup(folder) else directories).verify(folder, show)
    if as_json:
        print_json([finding._asdict() for finding in findings])
    else:
        print("\n".join(printable(finding.problem) for finding in findings) or printable(f"{folder} is sound"))
    if findings:
        raise EmberlogError(f"{folder} is damaged")


def give_up(
    folder: Annotated[Path, typer.Argument(metavar="FOLDER", help="A partition's folder, such as data/orders-0.")],
    offsets: Annotated[str, typer.Option(metavar="FIRST-LAST", help="A lost range, as `emberlog verify` names it.")],
) -> None:
    """Accept the loss of a damaged range of offsets, so that the partition is served again. Stop its broker first."""
    from emberlog_broker import verifying

    verifying.give_up(folder, offsets)
    print(printable(f"Gave up offsets {offsets} of {folder}"))
