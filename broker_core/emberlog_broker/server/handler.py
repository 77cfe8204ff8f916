"""How a handler declares its API, the versions that it serves and the rights that it needs."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum
from functools import partial
from typing import Any, TypeVar

from emberlog_broker.security.gate import ClientSession
from emberlog_broker.server.broker import Broker
from emberlog_broker.server.refused_batches import RefusedBatches
from emberlog_common.kafka.protocol.codec import Api, Body, Message, kafka_api

__all__ = ["HANDLERS", "TURN_SECONDS", "Body", "Context", "HangUp", "Message", "handles"]

TURN_SECONDS = 0.01  # how long one client may keep the loop before the others get theirs


class HangUp(Exception):
    """Ends the connection: the protocol's only way to refuse some things."""


@dataclass(slots=True)
class Context:
    broker: Broker
    version: int
    client_id: str
    client_host: str
    listener: str
    session: ClientSession
    refused: RefusedBatches
    pipelined: bool = False  # set by a handler whose effects are all done: later requests need not await its answer


Handle = Callable[[Context, Message], Any]
"""Returns the answer's body, None for no answer, or a coroutine or future that gives either.

When the client goes away, a future is cancelled, but a coroutine runs to its end.
"""
H = TypeVar("H", bound=Handle)
Guard = Callable[[Handle, Context, Message], Any]
"""Passes on to the handler only what the client may do, and refuses the rest. See rights.py."""


class Unguarded(Enum):
    BEFORE_LOGIN = "part of authenticating"
    ANY_CLIENT = "open to whoever has authenticated"
    CHECKED_INSIDE = "what it needs depends on the details, so the handler asks the session"


@dataclass(frozen=True, slots=True)
class Handler:
    api: Api
    min_version: int
    max_version: int
    advertised_min_version: int
    handle: Handle
    guarded: Handle  # what is called while ACLs are on
    before_login: bool


HANDLERS: dict[int, Handler] = {}


def handles(
    api: str | Api,
    min_version: int,
    max_version: int,
    *,
    needs: Guard | tuple[Guard, ...] | Unguarded,
    advertised_from: int | None = None,
) -> Callable[[H], H]:
    def register(handle: H) -> H:
        served = kafka_api(api) if isinstance(api, str) else api
        advertised = min_version if advertised_from is None else advertised_from
        guarded: Handle = handle
        if not isinstance(needs, Unguarded):
            for guard in reversed(needs if isinstance(needs, tuple) else (needs,)):
                guarded = partial(guard, guarded)
        before_login = needs is Unguarded.BEFORE_LOGIN
        HANDLERS[served.key] = Handler(served, min_version, max_version, advertised, handle, guarded, before_login)
        return handle

    return register
