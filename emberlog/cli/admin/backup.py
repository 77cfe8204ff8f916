"""`emberlog backup` and `emberlog restore`."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from emberlog.cli.options import Broker, find_connection
from emberlog.cli.output import progress_bar
from emberlog_common.defaults import DATA_DIRECTORY
from emberlog_common.errors import EmberlogError
from emberlog_common.text import printable

if TYPE_CHECKING:
    from emberlog.backup.files import BackupManifest, SavedAccess


def backup(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A new or empty directory.")],
    checkpoints: Annotated[
        list[Path] | None,
        typer.Option(metavar="DIR", help="A checkpoint, or a folder of them. Repeatable. [default: an App's own]"),
    ] = None,
    servers: Broker = None,
) -> None:
    """Copy the logs, settings, schemas and checkpoints of a running stack, as they are at one moment."""
    from emberlog.backup.saving import back_up
    from emberlog_connectors.spark.locations import is_url
    from emberlog_pipelines.planning.settings import Config

    if not checkpoints:
        usual = Config(None).app_settings({}).checkpoints
        if is_url(usual):
            raise EmberlogError(f"the checkpoints are at {usual}, and only local ones can be backed up")
        checkpoints = [Path(usual)] if Path(usual).is_dir() else []
    with progress_bar("Copying") as show:
        manifest = back_up(find_connection(servers), folder, checkpoints, show)
    _print_outcome(f"Backed up to {folder}", manifest)
    if users := manifest.access.users:
        print(printable(f"It holds no passwords, so a restore needs new ones for: {', '.join(users)}"))


def restore(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="What `emberlog backup` wrote.")],
    data_dir: Annotated[Path, typer.Option(metavar="DIR", help="A new or empty directory.")] = DATA_DIRECTORY,
    node_id: Annotated[int, typer.Option(min=0, max=2**31 - 1, help="The node.id of the broker that will use it.")] = 1,
) -> None:
    """Make a broker's data directory from a backup, with the checkpoints in its folder `checkpoints`."""
    from emberlog.backup import restoring

    with progress_bar("Restoring") as show:
        manifest = restoring.restore(folder, data_dir.absolute(), node_id, show)
    _print_outcome(f"Restored to {data_dir}", manifest)
    _warn_of_missing_security(manifest.access)


def _print_outcome(outcome: str, manifest: "BackupManifest") -> None:
    size = sum(file.size for file in manifest.files.values())
    acls = "" if manifest.access.acls is None else f"{len(manifest.access.acls)} ACLs, "
    print(printable(f"{outcome}: {len(manifest.topics)} topics, {acls}{size / 2**20:,.1f} MiB"))
    for name, batch in manifest.checkpoints.items():
        print(printable(f"Checkpoint {name}: goes on at batch {batch + 1}"))
    if not manifest.checkpoints:
        print("The backup holds no checkpoint.")


def _warn_of_missing_security(access: "SavedAccess") -> None:
    """TLS, logins and ACLs are turned on in a broker's settings, which a data directory does not hold."""
    security = [access.protocol] * (access.protocol != "PLAINTEXT") + ["ACLs"] * (access.acls is not None)
    warnings = []
    if security:
        warnings.append(
            f"the cluster had {' and '.join(security)}. A broker on this directory is open to every client "
            "unless you give it the same security settings (docs/guide/security.md)"
        )
    if access.users:
        warnings.append(
            f"create its users again, the first with `emberlog user create --offline`: {', '.join(access.users)}"
        )
    for warning in warnings:
        print(printable(f"warning: {warning}"), file=sys.stderr)
