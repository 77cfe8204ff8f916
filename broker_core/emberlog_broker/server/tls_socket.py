"""A non-blocking TLS socket that reads and writes like a plain one: as much as it can, or BlockingIOError."""

import socket
import ssl
from typing import Any

_WOULD_BLOCK = (ssl.SSLWantReadError, ssl.SSLWantWriteError)
_BYTES_PER_CALL = 1 << 20  # encrypting more at once would hold up other clients


class TlsSocket:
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
