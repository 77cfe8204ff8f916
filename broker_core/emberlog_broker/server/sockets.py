"""Moves a connection's bytes without ever blocking.

The `Inbox` cuts them into frames, with memory that follows the bytes received rather than the size claimed.
The `Outbox` sends records from the segment to the socket by sendfile. TLS must see every byte, so there they are read
a piece at a time.
"""

import os
import socket
import ssl
from collections import deque
from typing import Any

from emberlog_broker.log.disk import FileRegion
from emberlog_broker.server.handler import HangUp
from emberlog_common.kafka.protocol.codec import INT32, REQUEST_HEADER

_WOULD_BLOCK = (ssl.SSLWantReadError, ssl.SSLWantWriteError)
_BYTES_PER_CALL = 1 << 20  # encrypting more at once would hold up other clients
_READ_BYTES = 120 * 1024  # a connection may hold this much outside the budget
_READ_AHEAD_BYTES = 1024 * 1024  # after a large request: those behind it then share one read, and one write of answers
_LARGE_FRAME = 16 * 1024
_FIRST_ALLOCATION = 1280 * 1024  # holds the largest request of a producer with default settings
_TLS_HELLO = 0x1603
_NOTHING = memoryview(b"")
_BYTES_PER_TURN = 4 << 20  # then other connections get theirs
_TLS_PIECE = 112 * 1024  # whole TLS records, below the size at which malloc turns to mmap
_JOIN_LIMIT = 64 * 1024
_MORE_FOLLOWS = getattr(socket, "MSG_MORE", 0)


class TlsSocket:
    """Reads and writes like a plain non-blocking socket: as much as it can, or BlockingIOError."""

    def __init__(self, sock: socket.socket, context: ssl.SSLContext) -> None:
        self._socket = context.wrap_socket(sock, server_side=True, do_handshake_on_connect=False)
        self.fileno, self.close = self._socket.fileno, self._socket.close
        self.shake_hands = self._socket.do_handshake
        self.pending = self._socket.pending  # decrypted bytes, for which the loop will wake nobody

    def peer_certificate(self) -> bytes | None:
        return self._socket.getpeercert(binary_form=True)

    def recv(self, size: int) -> bytes:
        """Reads one TLS record at most, which is all that a small request takes."""
        try:
            return self._socket.recv(size)
        except _WOULD_BLOCK:
            raise BlockingIOError from None

    def recv_into(self, buffer: memoryview) -> int:
        filled, wanted = 0, min(len(buffer), _BYTES_PER_CALL)
        try:
            while filled < wanted and (received := self._socket.recv_into(buffer[filled:])):
                filled += received
        except _WOULD_BLOCK:
            if not filled:
                raise BlockingIOError from None
        return filled

    def send(self, buffer: Any, flags: int = 0) -> int:
        """TLS has already encrypted a record that it could not send, so the next call must go on with those bytes."""
        sent = 0
        with memoryview(buffer) as view:
            try:
                while sent < min(len(view), _BYTES_PER_CALL):
                    with view[sent:] as rest:
                        sent += self._socket.send(rest)
            except _WOULD_BLOCK:
                if not sent:
                    raise BlockingIOError from None
        return sent


class MemoryBudget:
    """The bytes that all connections may hold for requests that are arriving and answers that are stuck."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self.used = 0

    def has_plenty(self) -> bool:
        """Whether memory may go to speed, and not only to need."""
        return not 0 < self._limit < 2 * (self.used + _READ_AHEAD_BYTES)

    def take(self, size: int) -> None:
        if 0 < self._limit < self.used + size:
            raise HangUp(f"connections would buffer more than queued.max.request.bytes ({self._limit})")
        self.used += size

    def give_back(self, size: int) -> None:
        self.used -= size


class Inbox:
    def __init__(self, sock: socket.socket | TlsSocket, budget: MemoryBudget) -> None:
        self._socket = sock
        self._budget = budget
        self._max_frame_size, self._limit_name = 0, ""
        self._chunk, self._position = _NOTHING, 0  # received, and not yet cut up
        self._reads_ahead, self._chunk_charge = False, 0
        self._frame = _NOTHING  # a frame that spans several reads
        self._frame_size = self._filled = 0

    def limit(self, max_frame_size: int, name: str) -> None:
        self._max_frame_size, self._limit_name = max_frame_size, name

    def receive(self) -> bool:
        """Reads once; call only after `next_frame` gave None. False at the end of the stream."""
        if not self._frame_size:
            ahead = self._reads_ahead and self._budget.has_plenty()
            data = self._socket.recv(_READ_AHEAD_BYTES if ahead else _READ_BYTES)
            left_over = self._chunk[self._position :]
            self._drop_chunk()
            if len(data) > _READ_BYTES:
                self._budget.take(len(data))
                self._chunk_charge = len(data)
            self._chunk = memoryview(bytes(left_over) + data if left_over else data)
            return bool(data)
        if self._filled == len(self._frame):
            self._grow(min(self._frame_size, 2 * self._filled))
        received = self._socket.recv_into(self._frame[self._filled :])
        self._filled += received
        return received > 0

    def next_frame(self) -> memoryview | None:
        """Returns the next whole frame, without its size."""
        if self._frame_size:
            if self._filled < self._frame_size:
                return None
            frame = self._frame
            self.release()
            return frame
        chunk, start = self._chunk, self._position + INT32.size
        if start > len(chunk):
            return None
        size = INT32.unpack_from(chunk, self._position)[0]
        if not REQUEST_HEADER.size <= size <= self._max_frame_size:
            if size >> 16 == _TLS_HELLO:
                raise HangUp("it speaks TLS, and this listener does not")
            raise HangUp(f"a request of {size} bytes is malformed or above {self._limit_name}")
        end, self._reads_ahead = start + size, size >= _LARGE_FRAME
        if end < len(chunk):
            self._position = end
            return chunk[start:end]
        self._drop_chunk()
        if end == len(chunk):
            return chunk[start:]
        self._grow(min(size, _FIRST_ALLOCATION))
        self._frame_size, self._filled = size, len(chunk) - start
        self._frame[: self._filled] = chunk[start:]
        return None

    def release(self) -> None:
        self._budget.give_back(len(self._frame))
        self._frame, self._frame_size, self._filled = _NOTHING, 0, 0
        self._drop_chunk()

    def _drop_chunk(self) -> None:
        self._budget.give_back(self._chunk_charge)
        self._chunk, self._position, self._chunk_charge = _NOTHING, 0, 0

    def _grow(self, size: int) -> None:
        self._budget.take(size - len(self._frame))
        larger = memoryview(bytearray(size))
        larger[: len(self._frame)] = self._frame
        self._frame = larger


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
