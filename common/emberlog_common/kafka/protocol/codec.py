"""Reads and writes one layout.

Messages are written from dicts and read as objects with attributes. One piece of code serves every version of a
message: a field that only other versions have is ignored when written, and reads as its default.
"""

import struct
import sys
from collections.abc import Mapping
from functools import cached_property
from typing import Any

from emberlog_common.kafka.protocol.errors import MalformedMessageError
from emberlog_common.kafka.protocol.layout import Fields
from emberlog_common.kafka.protocol.reader import Reader, compile_reader
from emberlog_common.kafka.protocol.source import FindElsewhere
from emberlog_common.kafka.protocol.writer import Writer, compile_writer

Message = Any
Body = dict[str, Any]


class Codec:
    def __init__(self, fields: Fields, *, flexible: bool, find_elsewhere: FindElsewhere = lambda path: None) -> None:
        self.fields = fields
        self.flexible = flexible
        self._find_elsewhere = find_elsewhere

    @cached_property
    def _read(self) -> Reader:
        return compile_reader(self.fields, self.flexible, self._find_elsewhere)

    @cached_property
    def write(self) -> Writer:
        return compile_writer(self.fields, self.flexible, self._find_elsewhere)

    def encode(self, message: Mapping[str, Any]) -> bytes:
        return b"".join(self.write(message, bytearray()))

    def decode(self, buffer: Any, position: int = 0, *, max_items: int = sys.maxsize) -> Message:
        return self.read(memoryview(buffer), position, max_items)[0]

    def read(self, buffer: memoryview, position: int, max_items: int = sys.maxsize) -> tuple[Message, int]:
        """The message, and the position after it."""
        try:
            return self._read(buffer, position, max_items)
        except (IndexError, struct.error):
            raise MalformedMessageError("the message is cut short") from None
        except UnicodeDecodeError:
            raise MalformedMessageError("a string is not UTF-8") from None
