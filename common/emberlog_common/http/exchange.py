"""ASGI's types, and the answers that the server gives by itself."""

import json
from collections.abc import Awaitable, Callable, MutableMapping, Sequence
from typing import Any

Scope = MutableMapping[str, Any]
Message = MutableMapping[str, Any]
Receive = Callable[[], Awaitable[Message]]
Send = Callable[[Message], Awaitable[None]]
Headers = Sequence[tuple[bytes, bytes]]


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
