"""Serves the console's pages and its API."""

import asyncio
import mimetypes
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Self

from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from emberlog.console.own_brokers import OwnBrokers
from emberlog_common.http.server import WebServer
from emberlog_common.http.serving import Serving
from emberlog_common.kafka.client.cluster import Cluster
from emberlog_common.kafka.connection import Connection
from emberlog_registry.client import RegistryClient

_STATIC = Path(__file__).with_name("static")
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
)
_HEADERS = [(b"content-security-policy", _POLICY.encode()), (b"referrer-policy", b"no-referrer")]
_PROBE_SECONDS = 3


class Console:
    """Serves the web console at `url` while it is open as a context manager.

    >>> with LocalStack() as stack, Console(stack.bootstrap_servers, stack.registry_url) as console:
    ...     print(console.url)
    http://127.0.0.1:...

    Args:
        bootstrap_servers: The broker's address.
        registry_url: The schema registry's URL.
        serving: The host, TLS and logins. By default, plain HTTP on 127.0.0.1.
        port: The port to listen on. 0 picks a free one, and entering raises EmberlogError if it is taken.
    """

    url: str

    def __init__(
        self, bootstrap_servers: str, registry_url: str, *, serving: Serving | None = None, port: int = 0
    ) -> None:
        self._server = web_server(Connection(bootstrap_servers, registry_url), serving or Serving(), port)

    def __enter__(self) -> Self:
        self.url = self._server.__enter__().url
        return self

    def __exit__(self, *_: object) -> None:
        self._server.__exit__()


def web_server(connection: Connection, serving: Serving, port: int, own: OwnBrokers | None = None) -> WebServer:
    def ready() -> bool:
        with Cluster(replace(connection, request_timeout=_PROBE_SECONDS, patience=0)) as cluster:
            cluster.retrying(lambda: cluster.metadata([]))
        with RegistryClient(connection, patience=0) as registry:
            registry.subjects()
        return True

    return serving.server(_Site(connection, own), name="console", port=port, ready=ready, reading_posts="/api/state")


class _Site:
    """The API loads Arrow and the decoders, so it is built on first use: `emberlog up` starts without them."""

    def __init__(self, connection: Connection, own: OwnBrokers | None) -> None:
        self._connection, self._own, self._building = connection, own, asyncio.Lock()
        self._api: ASGIApp | None = None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_policy(message: Message) -> None:
            if message["type"] == "http.response.start":
                rights = b"emberlog-rights", b"read" if scope["is_read_only"] else b"write"
                message["headers"] = [*message.get("headers", ()), *_HEADERS, (b"cache-control", b"no-store"), rights]
            await send(message)

        if scope["path"].startswith("/api/"):
            async with self._building:
                app = self._api = self._api or await asyncio.to_thread(self._build)
        else:
            app = _file(scope["method"], scope["path"])
        await app(scope, receive, send_with_policy)

    def _build(self) -> ASGIApp:
        from emberlog.console.api import build_api
        from emberlog.console.backend import Backend

        return build_api(Backend(self._connection, self._own))


def _file(method: str, path: str) -> Response:
    file = _files().get(path)
    if file is None:
        return Response("There is no such page. The console is at /.\n", 404, media_type="text/plain")
    if method not in ("GET", "HEAD"):
        return Response(status_code=405, headers={"allow": "GET, HEAD"})
    # A system's own table may not know that .js is JavaScript, and then no module would load.
    kind = "text/javascript" if file.suffix == ".js" else mimetypes.guess_type(file)[0]
    return Response(file.read_bytes(), media_type=kind)


@cache
def _files() -> dict[str, Path]:
    found = {f"/{file.relative_to(_STATIC).as_posix()}": file for file in _STATIC.rglob("*") if file.is_file()}
    return found | {"/": _STATIC / "index.html"}
