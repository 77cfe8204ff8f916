"""`emberlog schema ...`."""

import difflib
import re
from collections.abc import Iterator
from contextlib import contextmanager
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from emberlog.cli.options import AsJson, Registry, find_connection
from emberlog.cli.output import print_json, printable_json
from emberlog_common.defaults import INTERACTIVE_PATIENCE
from emberlog_registry.errors import Code, RegistryError
from emberlog_registry.model import CompatibilityLevel, Reference, Schema

if TYPE_CHECKING:
    from emberlog_registry.client import RegisteredSchema, RegistryClient, ResolvedSchema

app = typer.Typer(no_args_is_help=True, help="Register, check, list, show and delete schemas.")


class SchemaType(StrEnum):
    AVRO = "AVRO"
    JSON = "JSON"
    PROTOBUF = "PROTOBUF"


Subject = Annotated[str, typer.Argument(metavar="SUBJECT")]
Target = Annotated[
    str, typer.Argument(metavar="SUBJECT|FOLDER", help="A subject, or a folder of files named for theirs.")
]
File = Annotated[Path | None, typer.Argument(metavar="[FILE]", help="The subject's schema.")]
Type = Annotated[SchemaType | None, typer.Option("--type", case_sensitive=False, help="Default: told from the file.")]
References = Annotated[
    list[str] | None,
    typer.Option("--reference", metavar="NAME=SUBJECT[:VERSION]", help="A registered schema that this one uses."),
]
ImportPaths = Annotated[
    list[Path] | None,
    typer.Option("--import-path", metavar="FOLDER", help="Where .proto imports are. Default: beside the file."),
]


@app.command()
def register(
    target: Target,
    file: File = None,
    schema_type: Type = None,
    references: References = None,
    import_paths: ImportPaths = None,
    url: Registry = None,
    as_json: AsJson = False,
) -> None:
    """Register a schema, or a folder of them. If one would be refused, none is registered."""
    from emberlog_registry.file_sets import register_all

    schemas = _read(target, file, schema_type, references, import_paths)
    with _client(url) as client:
        ids = register_all(client, schemas)
    rows = [{"subject": subject, "id": schema_id} for subject, schema_id in ids.items()]
    _print(rows if as_json else [f"Registered {row['subject']} with id {row['id']}" for row in rows], as_json)


@app.command()
def check(
    target: Target,
    file: File = None,
    schema_type: Type = None,
    references: References = None,
    import_paths: ImportPaths = None,
    url: Registry = None,
    as_json: AsJson = False,
) -> None:
    """Say whether `register` would succeed, and change nothing. Exits with 1 if it would not."""
    from emberlog_registry import file_sets

    schemas = _read(target, file, schema_type, references, import_paths)
    with _client(url) as client:
        found = {subject: file_sets.problems(client, subject, schemas) for subject in schemas}
    rows = [
        {"subject": subject, "compatible": not problems, "problems": problems} for subject, problems in found.items()
    ]
    lines = [f"{subject}: {line}" for subject, problems in found.items() for line in problems or ["compatible"]]
    _print(rows if as_json else lines, as_json)
    if any(found.values()):
        raise typer.Exit(1)


@app.command("list")
def list_schemas(
    subject: Annotated[str | None, typer.Argument(metavar="[SUBJECT]")] = None,
    url: Registry = None,
    as_json: AsJson = False,
) -> None:
    """List each subject's latest version, or all the versions of one subject."""
    with _client(url) as client:
        if subject is None:
            versions = [client.latest(name) for name in client.subjects()]
        else:
            versions = [client.version(subject, number) for number in client.versions(subject)]
    width = max([len("SUBJECT"), *(len(version.subject) for version in versions)])
    table = [("SUBJECT", "VERSION", "ID", "TYPE"), *(tuple(_summary(version).values()) for version in versions)]
    lines = [f"{name:{width}}  {number:>7}  {schema_id:>6}  {kind}" for name, number, schema_id, kind in table]
    _print([_summary(version) for version in versions] if as_json else lines, as_json)


@app.command()
def show(
    subject: Annotated[str | None, typer.Argument(metavar="[SUBJECT]")] = None,
    version: Annotated[int | None, typer.Option(min=1, help="Default: the latest.")] = None,
    schema_id: Annotated[int | None, typer.Option("--id", min=0, help="An id in place of a subject.")] = None,
    url: Registry = None,
    as_json: AsJson = False,
) -> None:
    """Print a schema. With --json, also its subject, version, id, references, metadata and rules."""
    from emberlog_registry.comparing import text_lines

    found: ResolvedSchema
    with _client(url) as client:
        if subject is not None and schema_id is None:
            found = client.version(subject, version or "latest")
            shown = _summary(found)
        elif schema_id is not None and subject is None and version is None:
            found = client.resolve(schema_id)
            shown = {"id": schema_id, "type": found.schema_type}
        else:
            raise typer.BadParameter("give either SUBJECT, with or without --version, or --id")
    shown |= found.source.fields() | {"schema": found.text if found.schema_type == "PROTOBUF" else found.schema}
    shown.pop("schemaType", None)
    _print(shown if as_json else text_lines(found.text), as_json)


@app.command()
def diff(
    subject: Subject,
    old: Annotated[int | None, typer.Argument(metavar="[OLD]", min=1, help="Default: the one before NEW.")] = None,
    new: Annotated[int | None, typer.Argument(metavar="[NEW]", min=1, help="Default: the latest.")] = None,
    file: Annotated[Path | None, typer.Option(help="Compare OLD, by default the latest, with this file.")] = None,
    url: Registry = None,
) -> None:
    """Show what changed between two versions, or between a version and a file."""
    from emberlog_registry.comparing import all_lines, with_file

    if file and new:
        raise typer.BadParameter("give NEW or --file, not both")
    with _client(url) as client:
        if file:
            before = client.version(subject, old or "latest")
            after, after_name = with_file(before, file), str(file)
        else:
            newer = client.version(subject, new or "latest")
            after, after_name = newer, f"{subject} version {newer.version}"
            old = old or max((number for number in client.versions(subject) if number < newer.version), default=None)
            if old is None:
                raise RegistryError(f"subject {subject!r} has no version before {newer.version}")
            before = client.version(subject, old)
    before_name = f"{subject} version {before.version}"
    _print(list(difflib.unified_diff(all_lines(before), all_lines(after), before_name, after_name, lineterm="")))


@app.command()
def delete(
    subject: Subject,
    version: Annotated[int | None, typer.Option(min=1, help="Default: every version.")] = None,
    permanent: Annotated[
        bool, typer.Option("--permanent", help="Erase the schemas too: records written with them can't be read again.")
    ] = False,
    url: Registry = None,
) -> None:
    """Delete a subject or one version. Its ids still resolve, unless the delete is permanent."""
    with _client(url) as client:
        try:
            deleted = client.delete(subject, version)
        except RegistryError as error:
            if not (permanent and error.code in (Code.SUBJECT_SOFT_DELETED, Code.VERSION_SOFT_DELETED)):
                raise
        if permanent:
            deleted = client.delete(subject, version, permanent=True)
    _print([f"{'Erased' if permanent else 'Deleted'} {subject} version {', '.join(map(str, deleted))}"])


@app.command()
def compatibility(
    subject: Annotated[str | None, typer.Argument(metavar="[SUBJECT]", help="Default: the whole registry.")] = None,
    level: Annotated[
        CompatibilityLevel | None, typer.Option("--set", case_sensitive=False, help="The new level.")
    ] = None,
    url: Registry = None,
    as_json: AsJson = False,
) -> None:
    """Print or set the compatibility level."""
    with _client(url) as client:
        if level:
            client.set_compatibility(level, subject)
        current = client.compatibility(subject)
    _print({"subject": subject, "compatibility": current} if as_json else [current], as_json)


@contextmanager
def _client(url: str | None) -> Iterator["RegistryClient"]:
    from emberlog_registry.client import RegistryClient

    with RegistryClient(find_connection(None, url), INTERACTIVE_PATIENCE) as client:
        try:
            yield client
        except RegistryError as error:
            raise type(error)(printable_json(str(error)), error.code) from None


def _read(
    target: str, file: Path | None, schema_type: str | None, references: list[str] | None, roots: list[Path] | None
) -> dict[str, Schema]:
    from emberlog_registry.files import read_schemas, subjects_in

    if file is None and not Path(target).is_dir():
        raise typer.BadParameter(f"{target!r} is not a folder: give SUBJECT FILE, or FOLDER")
    parsed = [_reference(reference) for reference in references or ()]
    paths = {target: file} if file else subjects_in(Path(target))
    return read_schemas(paths, schema_type, parsed, roots or [file.parent if file else Path(target)])


def _reference(text: str) -> Reference:
    if not (match := re.fullmatch(r"(.+?)=(.+?)(?::([1-9][0-9]{0,8}))?", text)):
        raise typer.BadParameter(f"a reference looks like NAME=SUBJECT[:VERSION], not {text!r}")
    return Reference(match[1], match[2], int(match[3] or -1))


def _summary(version: "RegisteredSchema") -> dict[str, Any]:
    return {"subject": version.subject, "version": version.version, "id": version.id, "type": version.schema_type}


def _print(content: Any, as_json: bool = False) -> None:
    if as_json:
        print_json(content)
    else:
        for line in content:
            print(printable_json(line))
