"""Cuts a socket's bytes into frames, with memory that follows the bytes received rather than the size claimed."""

import socket

from emberlog_broker.server.handler import HangUp
from emberlog_broker.server.tls_socket import TlsSocket
from emberlog_common.kafka.protocol.framing import INT32, REQUEST_HEADER

_READ_BYTES = 120 * 1024  # a connection may hold this much outside the budget
_READ_AHEAD_BYTES = 1024 * 1024  # after a large request: those behind it then share one read, and one write of answers
_LARGE_FRAME = 16 * 1024
_FIRST_ALLOCATION = 1280 * 1024  # holds the largest request of a producer with default settings
_TLS_HELLO = 0x1603
_NOTHING = memoryview(b"")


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
