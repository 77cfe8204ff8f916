"""Compiles a layout into a function that writes it from nested dicts.

Large `records` values are not copied: they go into the list of parts as they are, so they may be file regions.
"""

from collections.abc import Callable, Mapping
from struct import Struct
from typing import Any

from emberlog_common.kafka.protocol.layout import Field, Fields
from emberlog_common.kafka.protocol.source import FORMATS, FindElsewhere, GeneratedCode, Path, packer, runs

COPY_LIMIT = 32 * 1024  # below this, a copy is cheaper than one more write

Writer = Callable[[Mapping[str, Any], bytearray], list[Any]]
"""(message, the bytes that go before it) -> parts"""


def uvarint(value: int) -> bytearray:
    encoded = bytearray()
    while value > 0x7F:
        encoded.append(value & 0x7F | 0x80)
        value >>= 7
    encoded.append(value)
    return encoded


def compile_writer(fields: Fields, flexible: bool, find_elsewhere: FindElsewhere) -> Writer:
    def admit(message: Mapping[str, Any], known: set[str], path: Path) -> None:
        for name in message.keys() - known:
            if find_elsewhere((*path, name)) is None:
                raise KeyError(f"no version of this message has the field {'.'.join((*path, name))}")
            known.add(name)

    int16, int32 = Struct(">h").pack, Struct(">i").pack
    source = GeneratedCode("message, out", admit=admit, uvarint=uvarint, int16=int16, int32=int32)
    source.add("parts = []")
    _Compiler(source, flexible).struct("message", fields, ())
    source.add("parts.append(out)", "return parts")
    writer: Writer = source.compile()
    return writer


class _Compiler:
    """Each method emits the code that appends one thing to `out`."""

    def __init__(self, source: GeneratedCode, flexible: bool) -> None:
        self.source = source
        self.flexible = flexible

    def struct(self, message: str, fields: Fields, path: Path) -> None:
        source = self.source
        known = source.constant({field.name for field in fields})
        source.add(f"if not {known}.issuperset({message}): admit({message}, {known}, {path!r})")
        for fixed, run in runs(fields):
            values = [f"{message}.get({field.name!r}, {field.absent!r})" for field in run]
            if fixed:
                source.add(f"out += {source.constant(packer(run).pack)}({', '.join(values)})")
                continue
            for field, value in zip(run, values, strict=True):
                name = source.variable()
                source.add(f"{name} = {value}")
                self.field(name, field, path)
        if self.flexible:
            self.tagged_fields(message, [field for field in fields if field.tag is not None], path)

    def field(self, value: str, field: Field, path: Path) -> None:
        source = self.source
        if field.array:
            item = source.variable()
            self.null(value, field, 4)
            with source.block("else:"):
                self.length(value, 4)
                with source.block(f"for {item} in {value}:"):
                    self.field(item, field._replace(array=False, nullable=False), path)
        elif isinstance(field.type, tuple):
            if field.nullable:
                source.add(f"out.append(0xFF if {value} is None else 1)")
            else:
                source.add(f"{value} = {value} or {{}}")
            with source.block(f"if {value} is not None:"):
                self.struct(value, field.type, (*path, field.name))
        elif field.type in FORMATS:
            source.add(f"out += {source.constant(packer([field]).pack)}({value})")
        elif field.type == "uuid":
            source.add(f"out += {bytes(16)!r} if {value} is None else {value}.bytes")
        else:
            self.sized(value, field)

    def sized(self, value: str, field: Field) -> None:
        source = self.source
        width = 2 if field.type == "string" else 4
        self.null(value, field, width)
        with source.block("else:"):
            if field.type == "string":
                source.add(f"{value} = {value}.encode()")
            self.length(value, width)
            if field.type != "records":
                source.add(f"out += {value}")
                return
            source.add(f"if len({value}) < {COPY_LIMIT} and isinstance({value}, (bytes, bytearray, memoryview)):")
            source.add(f"    out += {value}", "else:", f"    parts += out, {value}", "    out = bytearray()")

    def null(self, value: str, field: Field, width: int) -> None:
        """Deals with None, which is empty where null is not allowed; the caller's `else:` goes on from there."""
        length = -1 if field.nullable else 0
        encoded = bytes([length + 1]) if self.flexible else length.to_bytes(width, signed=True)
        self.source.add(f"if {value} is None: out += {encoded!r}")

    def length(self, value: str, width: int) -> None:
        if self.flexible:
            self.source.add(f"size = len({value}) + 1", "if size < 0x80: out.append(size)")
            self.source.add("else: out += uvarint(size)")
        else:
            self.source.add(f"out += int{width * 8}(len({value}))")

    def tagged_fields(self, message: str, fields: list[Field], path: Path) -> None:
        source = self.source
        source.add("out.append(0)")
        if not fields:
            return
        count_at = source.variable()
        source.add(f"{count_at} = len(out) - 1")
        for field in sorted(fields, key=lambda field: field.tag or 0):
            value, outer = source.variable(), source.variable()
            source.add(f"{value} = {message}.get({field.name!r})")
            with source.block(f"if {value} is not None and {value} != {field.absent!r}:"):
                source.add(f"out[{count_at}] += 1", f"{outer}, out = out, bytearray()")
                self.field(value, field, path)
                source.add(f"{outer} += uvarint({field.tag}) + uvarint(len(out)) + out", f"out = {outer}")
