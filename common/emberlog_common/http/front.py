"""The ASGI app in front of every other.

It checks each request before the app sees it, counts it, and answers `/health`, `/ready` and `/metrics` by itself.
"""

import asyncio
import base64
import ipaddress
import json
import re
import socket
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping, MutableMapping, Sequence
from concurrent.futures import Executor
from contextlib import suppress
from dataclasses import dataclass
from time import monotonic
from typing import Any

from prometheus_client import CollectorRegistry, Counter, Histogram, Metric, ProcessCollector
from prometheus_client.exposition import CONTENT_TYPE_PLAIN_0_0_4, generate_latest

from emberlog_common.errors import EmberlogError
from emberlog_common.http.credentials import PasswordFile

Scope = MutableMapping[str, Any]
Message = MutableMapping[str, Any]
Receive = Callable[[], Awaitable[Message]]
Send = Callable[[Message], Awaitable[None]]
Headers = Sequence[tuple[bytes, bytes]]
_HOST = re.compile(r"(?:\[([0-9a-f:.]+)\]|([a-z0-9._-]+?)\.?)(?::[0-9]*)?")
_CHALLENGE = [(b"www-authenticate", b'Basic realm="Emberlog", charset="UTF-8"')]
_READING_METHODS = {"GET", "HEAD", "OPTIONS"}
_METHODS = {*_READING_METHODS, "POST", "PUT", "PATCH", "DELETE"}
_SECONDS = (0.001, 0.005, 0.025, 0.1, 0.5, 2.5, 10)
_PROBES = ("/health", "/ready", "/metrics")
# Unless the app sets them. A page in another site's frame could be made to take clicks that were not meant for it.
_HEADERS = ((b"x-content-type-options", b"nosniff"), (b"x-frame-options", b"DENY"))


class Refusal(Exception):
    def __init__(self, status: int, message: str, headers: Headers = ()) -> None:
        super().__init__(message)
        self.status, self.headers = status, headers

    async def tell(self, send: Send) -> None:
        """In the shape that the registry's clients expect, which does as well as any for the others."""
        await answer_json(send, self.status, {"error_code": self.status, "message": str(self)}, self.headers)


async def answer(send: Send, status: int, body: bytes, content_type: str, headers: Headers = ()) -> None:
    described = [(b"content-type", content_type.encode()), (b"content-length", b"%d" % len(body))]
    await send({"type": "http.response.start", "status": status, "headers": [*described, *headers]})
    await send({"type": "http.response.body", "body": body})


async def answer_json(send: Send, status: int, body: object, headers: Headers = ()) -> None:
    await answer(send, status, json.dumps(body).encode(), "application/json", headers)


def host_name(header: str) -> str | None:
    found = _HOST.fullmatch(header.lower())
    return found and (found[1] or found[2])


class Hosts:
    """A page elsewhere can point its own name at our address, and would then be of the same origin as we are."""

    def __init__(self, names: Iterable[str], *, loopback_only: bool) -> None:
        own = ["localhost"] if loopback_only else ["localhost", socket.gethostname()]
        self._names = {host_name(name) or name for name in (*own, *names)}
        self._loopback_only = loopback_only

    def check(self, header: str) -> None:
        name = host_name(header)
        if not ("*" in self._names or name in self._names or self._is_our_address(name)):
            raise Refusal(403, f"this server is not known as {header[:100]!r}: to allow a name, give it --allow-host")

    def _is_our_address(self, name: str | None) -> bool:
        try:
            return ipaddress.ip_address(name or "").is_loopback or not self._loopback_only
        except ValueError:
            return False


def check_same_site(method: str, headers: Mapping[str, str]) -> None:
    """Browsers say where a request comes from, and add the user's credentials to it. Other clients do neither."""
    if method in _READING_METHODS:
        return
    if "sec-fetch-site" in headers:
        ours = headers["sec-fetch-site"] in ("same-origin", "none")
    else:
        ours = "origin" not in headers or headers["origin"].partition("://")[2] == headers.get("host")
    if not ours:
        raise Refusal(403, "a page of another site may not make changes here")


async def authenticate(header: str, credentials: PasswordFile, hasher: Executor) -> str:
    """The user's name."""
    scheme, _, encoded = header.partition(" ")
    if scheme.lower() != "basic":
        raise Refusal(401, "this server needs a user name and a password", _CHALLENGE)
    try:
        name, _, password = base64.b64decode(encoded.strip(), validate=True).partition(b":")
        user = name.decode()
    except ValueError:
        raise Refusal(401, "the Authorization header is malformed", _CHALLENGE) from None
    if credentials.remembers(user, password):
        return user
    if await asyncio.get_running_loop().run_in_executor(hasher, credentials.verify, user, password):
        return user
    raise Refusal(401, "the user name or the password is wrong", _CHALLENGE)


async def read_body(receive: Receive, headers: Mapping[str, str], limit: int) -> bytes:
    body, more, too_large = bytearray(), True, int(headers.get("content-length", "0")) > limit
    while more and not too_large:
        message = await receive()
        if message["type"] == "http.disconnect":
            raise Refusal(400, "the request was cut short")
        body += message.get("body", b"")
        more, too_large = message.get("more_body", False), len(body) > limit
    if too_large:
        raise Refusal(413, f"the request exceeds the limit of {limit:,} bytes")
    return bytes(body)


class Probes:
    """Has a registry of its own, so that any number of servers can share a process."""

    def __init__(self, ready: Callable[[], object] | None, metrics: Callable[[], Iterable[Any]] | None) -> None:
        self._ready, self._metrics = ready, metrics
        self._registry = own = CollectorRegistry()
        ProcessCollector(registry=own)
        self._requests = Counter(
            "emberlog_http_requests", "HTTP requests answered.", ["method", "route", "status"], registry=own
        )
        self._seconds = Histogram(
            "emberlog_http_request_duration_seconds",
            "Time until an answer began.",
            ["method", "route"],
            buckets=_SECONDS,
            registry=own,
        )

    def count(self, method: str, route: str, status: int, seconds: float) -> None:
        method = method if method in _METHODS else "other"
        self._requests.labels(method, route, status).inc()
        self._seconds.labels(method, route).observe(seconds)

    def collect(self) -> Iterator[Metric]:
        for family in self._registry.collect():
            family.samples = [sample for sample in family.samples if not sample.name.endswith("_created")]
            yield family
        if self._metrics:
            yield from self._metrics()

    async def tell_metrics(self, send: Send) -> None:
        try:
            text = await asyncio.to_thread(generate_latest, self)
        except EmberlogError as error:
            raise Refusal(503, str(error)) from None
        await answer(send, 200, text, CONTENT_TYPE_PLAIN_0_0_4)

    async def tell_readiness(self, send: Send, *, with_reason: bool) -> None:
        try:
            if self._ready and await asyncio.to_thread(self._ready) is False:
                raise EmberlogError("not ready")
        except Exception as error:
            reason = {"reason": str(error) or type(error).__name__} if with_reason else {}
            await answer_json(send, 503, {"status": "not ready", **reason})
        else:
            await answer_json(send, 200, {"status": "ready"})


@dataclass
class Front:
    app: Any
    hosts: Hosts
    credentials: PasswordFile | None
    hasher: Executor
    probes: Probes
    max_body_bytes: int
    only_users: Sequence[str]
    reading_posts: str

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        began, method, path = monotonic(), scope["method"], scope["path"]
        probe = path if path in _PROBES and method in ("GET", "HEAD") else None
        counted = False

        def count(status: int) -> None:
            nonlocal counted
            route = probe or getattr(scope.get("route"), "path", "none") or "/"  # a template, so there are few
            self.probes.count(method, route, status, monotonic() - began)
            counted = True

        async def send_counted(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = list(message.get("headers", ()))
                given = {name.lower() for name, _ in headers}
                message = {**message, "headers": headers + [each for each in _HEADERS if each[0] not in given]}
                count(message["status"])
            await send(message)

        try:
            await self._serve(scope, receive, send_counted, probe)
        except Refusal as refusal:
            await refusal.tell(send_counted)
        finally:
            if not counted:
                count(500)

    async def _serve(self, scope: Scope, receive: Receive, send: Send, probe: str | None) -> None:
        headers = {name.decode("latin-1"): value.decode("latin-1") for name, value in scope["headers"]}
        self.hosts.check(headers.get("host", ""))
        check_same_site(scope["method"], headers)
        if probe == "/health":
            return await answer_json(send, 200, {"status": "ok"})
        if probe == "/ready":
            trusted = False
            with suppress(Refusal):
                await self._identify(scope, headers)
                trusted = True
            return await self.probes.tell_readiness(send, with_reason=trusted)
        await self._identify(scope, headers)
        if probe:
            return await self.probes.tell_metrics(send)
        if self.app is None:
            raise Refusal(404, f"this server has only {', '.join(_PROBES)}")
        scope["is_read_only"] = self.credentials is not None and scope["user"] in self.credentials.read_only
        if scope["is_read_only"] and not self._only_reads(scope):
            raise Refusal(403, f"{scope['user']} may only read")
        unread: list[Message] = [
            {"type": "http.request", "body": await read_body(receive, headers, self.max_body_bytes)}
        ]

        async def receive_again() -> Message:
            return unread.pop() if unread else await receive()

        await self.app(scope, receive_again, send)
        return None

    def _only_reads(self, scope: Scope) -> bool:
        if scope["method"] == "POST":
            return re.fullmatch(self.reading_posts, scope["raw_path"].decode("latin-1")) is not None
        return scope["method"] in _READING_METHODS

    async def _identify(self, scope: Scope, headers: dict[str, str]) -> None:
        given = headers.get("authorization", "")
        scope["user"] = await authenticate(given, self.credentials, self.hasher) if self.credentials else None
        if self.only_users and scope["user"] not in self.only_users:
            raise Refusal(403, f"{scope['user']} may not use this server")
