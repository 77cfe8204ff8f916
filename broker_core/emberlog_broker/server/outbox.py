"""Writes answers to a socket without ever blocking. Records go from the segment to the socket by sendfile.

TLS must see every byte, so there they are read a piece at a time.
"""

import os
import socket
from collections import deque
from typing import Any

from emberlog_broker.log.files import FileRegion
from emberlog_broker.server.handler import HangUp
from emberlog_broker.server.inbox import MemoryBudget
from emberlog_broker.server.tls_socket import TlsSocket

_BYTES_PER_TURN = 4 << 20  # then other connections get theirs
_TLS_PIECE = 112 * 1024  # whole TLS records, below the size at which malloc turns to mmap
_JOIN_LIMIT = 64 * 1024
_MORE_FOLLOWS = getattr(socket, "MSG_MORE", 0)


class Outbox:
    def __init__(self, sock: socket.socket | TlsSocket, budget: MemoryBudget) -> None:
        self._socket = sock
        self._budget = budget
        self._parts: deque[Any] = deque()
        self._charged = 0
        self.size = 0

    def add(self, parts: list[Any]) -> None:
        queued = self._parts
        for part in parts:
            if length := len(part):
                self.size += length
                joinable = queued and type(queued[-1]) is type(part) is bytearray
                if joinable and length + len(queued[-1]) < _JOIN_LIMIT:
                    queued[-1] += part
                else:
                    queued.append(part)

    def send(self) -> bool:
        """Sends what the socket takes. True if nothing is left."""
        parts, stop_at = self._parts, self.size - _BYTES_PER_TURN
        try:
            while parts and self.size > stop_at:
                if not (self._send_region(parts[0]) if type(parts[0]) is FileRegion else self._send_buffer(parts[0])):
                    break
                parts.popleft()
        except BlockingIOError:
            pass
        if not parts:
            if self._charged:
                self.release()
            return True
        if not self._charged:
            held = sum(len(part) for part in parts if type(part) is not FileRegion)
            self._budget.take(held)
            self._charged = held
        return False

    def release(self) -> None:
        self._budget.give_back(self._charged)
        self._parts.clear()
        self._charged = self.size = 0

    def _send_buffer(self, buffer: Any) -> bool:
        sent = self._socket.send(buffer, _MORE_FOLLOWS if len(self._parts) > 1 else 0)
        self.size -= sent
        if sent == len(buffer):
            return True
        self._parts[0] = memoryview(buffer)[sent:]
        return False

    def _send_region(self, region: FileRegion) -> bool:
        if type(self._socket) is TlsSocket:
            return self._send_piece(region)
        count = min(region.length, _BYTES_PER_TURN)
        sent = os.sendfile(self._socket.fileno(), region.source.descriptor, region.position, count)
        if sent == 0:
            raise HangUp(f"{region.source.path} was truncated while it was being sent")
        self.size -= sent
        region.position += sent
        region.length -= sent
        return region.length == 0

    def _send_piece(self, region: FileRegion) -> bool:
        piece = os.pread(region.source.descriptor, min(region.length, _TLS_PIECE), region.position)
        if not piece:
            raise HangUp(f"{region.source.path} was truncated while it was being sent")
        region.position += len(piece)
        region.length -= len(piece)
        if not region.length:
            self._parts.popleft()
        self._parts.appendleft(piece)
        return self._send_buffer(piece)
