"""The ASGI app in front of every other: it guards, counts, and answers the probes."""

from collections.abc import Sequence
from concurrent.futures import Executor
from contextlib import suppress
from dataclasses import dataclass
from time import monotonic
from typing import Any

from emberlog_common.http.credentials import PasswordFile
from emberlog_common.http.exchange import Message, Receive, Refusal, Scope, Send, answer_json
from emberlog_common.http.guards import Hosts, authenticate, check_same_site, read_body
from emberlog_common.http.probes import Probes

_PROBES = ("/health", "/ready", "/metrics")
# Unless the app sets them. A page in another site's frame could be made to take clicks that were not meant for it.
_HEADERS = ((b"x-content-type-options", b"nosniff"), (b"x-frame-options", b"DENY"))


@dataclass
class Front:
    app: Any
    hosts: Hosts
    credentials: PasswordFile | None
    hasher: Executor
    probes: Probes
    max_body_bytes: int
    only_users: Sequence[str]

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
        unread: list[Message] = [
            {"type": "http.request", "body": await read_body(receive, headers, self.max_body_bytes)}
        ]

        async def receive_again() -> Message:
            return unread.pop() if unread else await receive()

        await self.app(scope, receive_again, send)
        return None

    async def _identify(self, scope: Scope, headers: dict[str, str]) -> None:
        given = headers.get("authorization", "")
        scope["user"] = await authenticate(given, self.credentials, self.hasher) if self.credentials else None
        if self.only_users and scope["user"] not in self.only_users:
            raise Refusal(403, f"{scope['user']} may not use this server")
