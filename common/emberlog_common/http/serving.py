"""Where an HTTP server listens, and whom it lets in. This module loads nothing heavy, as every command imports it."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from emberlog_common.errors import EmberlogError

if TYPE_CHECKING:
    from emberlog_common.http.server import WebServer

File = str | os.PathLike[str]


@dataclass(frozen=True, kw_only=True)
class Serving:
    """Where and to whom an HTTP server answers: its address, its TLS and its logins.

    >>> from urllib.request import urlopen
    >>> from fastapi import FastAPI
    >>> with Serving().server(FastAPI(), name="greeter") as server, urlopen(f"{server.url}/health") as answer:
    ...     answer.status
    200

    Args:
        host: The address to listen on.
        tls_cert: A PEM certificate chain. With it, only HTTPS is served.
        tls_key: The certificate's key in PEM, if `tls_cert` does not hold it too.
        credentials: A file from `emberlog passwd`. With it, only its users are let in.
        allowed_hosts: The names by which clients reach the server, besides this machine's own.
        only_users: If given, those of the file's users who are let in.
    """

    host: str = "127.0.0.1"
    tls_cert: File | None = None
    tls_key: File | None = None
    credentials: File | None = None
    allowed_hosts: Sequence[str] = ()
    only_users: Sequence[str] = ()

    def __post_init__(self) -> None:
        for name in ("allowed_hosts", "only_users"):
            if isinstance(getattr(self, name), str):  # its letters would count as names, and a * as every host
                raise EmberlogError(f"{name} takes a list of names, not a string")

    def server(
        self,
        app: Any,
        *,
        name: str,
        port: int = 0,
        ready: Callable[[], object] | None = None,
        metrics: Callable[[], Iterable[Any]] | None = None,
        max_body_bytes: int = 2 * 1024 * 1024,
        reading_posts: str = "",
    ) -> WebServer:
        """Returns a context manager that serves on a thread, at its `url`. Entering it may raise EmberlogError.

        Args:
            app: An ASGI app, to which `/health`, `/ready` and `/metrics` are added.
            name: What messages call the server.
            port: The port to listen on. 0 picks a free one.
            ready: Raises, or returns False, while the service can't work. It runs on a worker thread, and may block.
            metrics: Returns prometheus-client's metric families. It may block too.
            max_body_bytes: A request with a larger body is refused.
            reading_posts: A regex for the paths at which a POST changes nothing, and so is open to read-only users.
        """
        from emberlog_common.http.server import WebServer

        return WebServer(app, self, name, port, ready, metrics, max_body_bytes, reading_posts)

    @staticmethod
    def flags(command: Callable[..., None]) -> Callable[..., None]:
        """Gives a Typer `command` the flags of every Emberlog server, in place of its parameter `serving`."""
        from emberlog_common.http.flags import with_flags

        return with_flags(command)


def split_listener(text: str, setting: str) -> tuple[str, int]:
    if not (address := re.fullmatch(r"(?:\[([0-9a-zA-Z:.%]+)\]|([\w.-]+)):([0-9]{1,5})", text)):
        raise EmberlogError(f"invalid value {text!r} for {setting}: expected the form 127.0.0.1:9404")
    return address[1] or address[2], int(address[3])
