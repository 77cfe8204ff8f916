"""Closes the ZooKeeper session of a broker whose process has died, so that the others need not wait for it to expire.

A refused connection is no proof of death: a firewall gives the same while the broker holds its lease. The proof here
is a pipe that only the broker can write to. The kernel closes it once the broker's last thread has gone, and never for
a broker that is paused or cut off. If the companion fails in any way, the session expires as it would have.

The companion waits as a shell, which takes little memory. After the death it runs this file, with nothing but the
standard library.
"""

import logging
import os
import socket
import struct
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress

logger = logging.getLogger(__name__)

# A service manager sends SIGTERM to what a dead broker leaves behind. Other users can read arguments, so the session's
# password goes through the environment.
_WAIT = 'trap "" HUP INT TERM; while read -r line; do export EMBERLOG_SESSION="$line"; done; exec "$@"'
_PATIENCE_SECONDS = 1  # for each server
_LENGTH = struct.Struct(">i")
_CONNECT = struct.Struct(">iqiqi16s")  # protocol version, last zxid, timeout, session id, password's length, password
_CLOSE_SESSION = struct.pack(">ii", 1, -11)  # request id, operation


class Companion:
    def __init__(self, servers: Sequence[tuple[str, int]], timeout_ms: int) -> None:
        closer = [sys.executable, "-I", "-S", __file__, str(timeout_ms), *(f"{host}:{port}" for host, port in servers)]
        self._process = subprocess.Popen(
            ["/bin/sh", "-c", _WAIT, "emberlog-companion", *closer],
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,  # a signal to the broker's process group passes it by
        )
        assert self._process.stdin
        self._pipe = self._process.stdin
        os.set_blocking(self._pipe.fileno(), False)

    def follow(self, session_id: int, password: bytes) -> None:
        """Names the session to close, in place of any earlier one."""
        try:
            self._pipe.write(f"{session_id} {password.hex()}\n".encode())
        except BrokenPipeError:
            logger.warning("the companion process has gone: if this broker dies, failover takes a session timeout")

    def dismiss(self) -> None:
        self._process.kill()
        self._process.wait()
        self._pipe.close()


def close_session(servers: Sequence[str], timeout_ms: int, session_id: int, password: bytes) -> None:
    """Takes the session over and closes it. Each server gets one try, so that nothing lingers when all are down."""
    connect = _CONNECT.pack(0, 0, timeout_ms, session_id, len(password), password)
    for server in servers:
        host, _, port = server.rpartition(":")
        with (
            suppress(OSError, struct.error),
            socket.create_connection((host, int(port)), _PATIENCE_SECONDS) as connection,
            connection.makefile("rb") as answers,
        ):
            for request in (connect, _CLOSE_SESSION):
                connection.sendall(_LENGTH.pack(len(request)) + request)
                answers.read(*_LENGTH.unpack(answers.read(_LENGTH.size)))
            return


def _main() -> None:
    # The shell's `read` also ends at an error, so only this read to the pipe's end counts as proof.
    *_, session_id, password = f"{os.environ['EMBERLOG_SESSION']} {sys.stdin.read()}".split()
    close_session(sys.argv[2:], int(sys.argv[1]), int(session_id), bytes.fromhex(password))


if __name__ == "__main__":
    _main()
