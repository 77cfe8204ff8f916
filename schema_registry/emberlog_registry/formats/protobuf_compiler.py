"""Turns one `.proto` text into a descriptor, with the compiler that `grpcio-tools` carries.

The compiler is native code, so it runs in a process of its own, with limits on its memory and its time. It is given
one file, and the imported files as descriptors, so an import has nothing on the disk to find.
"""

import re
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path

from google.protobuf.descriptor_pb2 import DescriptorProto, FileDescriptorProto, FileDescriptorSet
from google.protobuf.message import DecodeError

from emberlog_registry.errors import Code, InvalidSchemaError, RegistryUnavailableError
from emberlog_registry.formats.document import MAX_NESTING, too_deep

MAX_MEMORY_MB = 512
MAX_CPU_SECONDS = 5
MAX_COMPILED_BYTES = 1024 * 1024  # a descriptor spells out each type's full name
_PATIENCE = 30.0  # seconds on the clock, for a machine that is busy
_ERRORS_SHOWN = 3

_PROGRAM = f"""
import resource, sys
from grpc_tools._protoc_compiler import run_main
for limit, most in (
    (resource.RLIMIT_DATA, {MAX_MEMORY_MB} << 20), (resource.RLIMIT_CPU, {MAX_CPU_SECONDS}), (resource.RLIMIT_CORE, 0)
):
    try:
        resource.setrlimit(limit, (most, most))
    except ValueError:
        pass  # the limit is lower already
sys.exit(run_main([b"protoc", b"-Isource", b"--descriptor_set_in=imports", b"-ocompiled", sys.argv[1].encode()]))
"""
_FILE = "schema being compiled"
_WARNING = re.compile(r"^WARNING:|^W\d{4} |: warning: ")

# Strings and comments are matched whole, even if they never end, so that nothing inside them counts.
_TOKEN = re.compile(
    r"""//[^\n]* | /\*.*?(?:\*/|\Z) | "(?:[^"\\\n]|\\.)*+"? | '(?:[^'\\\n]|\\.)*+'?
    | (?P<map_entry>option\s++map_entry\s*+=\s*+true\s*+;) | \w+ | \S""",
    re.VERBOSE | re.DOTALL,
)
# Confluent's registry spells a map as a message with `option map_entry`, which the compiler refuses.
_MAP_MARK = "__map_entry__"


def missing_extra() -> InvalidSchemaError:
    return InvalidSchemaError(
        "Protobuf schemas need an extra, both for the registry and for its clients: pip install 'emberlog[protobuf]'"
    )


def imports_of(text: str) -> list[str]:
    """Returns the names that the text imports. Refuses a text whose braces nest too deeply."""
    names, depth, importing = [], 0, False
    for match in _TOKEN.finditer(text):
        token = match[0]
        depth += (token == "{") - (token == "}")
        if depth > MAX_NESTING:
            raise too_deep()
        if token in ("import", ";", "{", "="):
            importing = token == "import" and depth == 0
        elif importing and token[0] in "\"'":
            names.append(token[1:-1])
    return names


def compile_text(text: str, imported: Iterable[bytes]) -> FileDescriptorProto:
    """`imported` has the descriptor of each file that the text imports, directly or not."""
    if find_spec("grpc_tools") is None:
        raise missing_extra()
    marked = _TOKEN.sub(lambda match: f'reserved "{_MAP_MARK}";' if match["map_entry"] else match[0], text)
    known = FileDescriptorSet(file=map(FileDescriptorProto.FromString, imported))
    with _workspace() as folder:
        (folder / "source").mkdir()
        (folder / "source" / _FILE).write_bytes(marked.encode())
        (folder / "imports").write_bytes(known.SerializeToString())
        _run(folder)
        if (folder / "compiled").stat().st_size > MAX_COMPILED_BYTES:
            raise InvalidSchemaError(
                f"the schema compiles to more than the limit of {MAX_COMPILED_BYTES:,} bytes", Code.SCHEMA_TOO_LARGE
            )
        try:
            [file] = FileDescriptorSet.FromString((folder / "compiled").read_bytes()).file
        except DecodeError:
            raise too_deep() from None
    for _, message in messages_of(file):
        if _MAP_MARK in message.reserved_name:
            message.reserved_name.remove(_MAP_MARK)
            message.options.map_entry = True
    return file


def messages_of(file: FileDescriptorProto) -> Iterator[tuple[str, DescriptorProto]]:
    """Yields every message with its full name, outer ones first."""
    pending = [(file.package, message) for message in file.message_type]
    for scope, message in pending:
        name = f"{scope}.{message.name}" if scope else message.name
        yield name, message
        pending += [(name, nested) for nested in message.nested_type]


@contextmanager
def _workspace() -> Iterator[Path]:
    """A full disk or a stalled machine is an outage. Blaming the schema would make bad records of all that have it."""
    try:
        with tempfile.TemporaryDirectory(prefix="emberlog-proto-") as name:
            yield Path(name)
    except OSError as error:
        raise RegistryUnavailableError(f"can't run the Protobuf compiler: {error}") from None
    except subprocess.TimeoutExpired:
        raise RegistryUnavailableError(f"the Protobuf compiler did not finish in {_PATIENCE:g} seconds") from None


def _run(folder: Path) -> None:
    command = [sys.executable, "-P", "-c", _PROGRAM, _FILE]
    # A text can make the compiler complain without end, so the complaints go to a file and not to our memory.
    with (folder / "errors").open("w+", errors="replace") as errors:
        status = subprocess.run(
            command, cwd=folder, stdin=subprocess.DEVNULL, stdout=errors, stderr=errors, timeout=_PATIENCE
        ).returncode
        errors.seek(0)
        lines = errors.read(1 << 16).splitlines()
    if status < 0:
        raise InvalidSchemaError(
            f"the schema can't be compiled within the limits of {MAX_MEMORY_MB} MB and {MAX_CPU_SECONDS} seconds"
        )
    if status:
        reasons = [re.sub(rf"^(source/)?{_FILE}:(\d+):(\d+)", r"line \2, column \3", line) for line in lines]
        shown = [reason.replace(_FILE, "the schema")[:300] for reason in reasons if not _WARNING.search(reason)]
        raise InvalidSchemaError(f"the schema is not valid Protobuf: {' '.join(shown[:_ERRORS_SHOWN])}")
