"""What comes before a login: ApiVersions, then SaslHandshake and SaslAuthenticate. A connection has one try."""

import asyncio
import re
from time import monotonic

from emberlog_broker.security.sasl import PLAIN, LoginError, Scram, read_plain, refused
from emberlog_broker.server.handler import HANDLERS, Body, Context, Message, handles
from emberlog_broker.server.rights import BEFORE_LOGIN
from emberlog_common.kafka.protocol.errors import ErrorCode

_SOFTWARE = re.compile(r"[a-zA-Z0-9](?:[a-zA-Z0-9.-]*[a-zA-Z0-9])?")

# Level 2 tells Java's producer to bump its epoch with every transaction (KIP-890).
_FEATURES: Body = {
    "supported_features": [{"name": "transaction.version", "min_version": 2, "max_version": 2}],
    "finalized_features": [{"name": "transaction.version", "min_version_level": 2, "max_version_level": 2}],
    "finalized_features_epoch": 0,
}
_OUT_OF_TURN = {"error_code": ErrorCode.illegal_sasl_state}


@handles("api_versions", 0, 4, needs=BEFORE_LOGIN)
def api_versions(context: Context, request: Message) -> Body:
    if context.version >= 3 and not (
        _SOFTWARE.fullmatch(request.client_software_name) and _SOFTWARE.fullmatch(request.client_software_version)
    ):
        return {"error_code": ErrorCode.invalid_request}
    return {"api_keys": _ranges(), **_FEATURES}


def unsupported_version() -> Body:
    """For a client newer than we are. Sent as version 0, it tells the client which version to ask with."""
    return {"error_code": ErrorCode.unsupported_version, "api_keys": _ranges()}


def _ranges() -> list[Body]:
    return [
        {"api_key": key, "min_version": handler.advertised_min_version, "max_version": handler.max_version}
        for key, handler in sorted(HANDLERS.items())
    ]


# Version 0 goes on in frames of another kind. librdkafka uses no SASL at all unless it is advertised.
@handles("sasl_handshake", 1, 1, advertised_from=0, needs=BEFORE_LOGIN)
def sasl_handshake(context: Context, request: Message) -> Body:
    session = context.session
    if session.principal is not None:
        return _OUT_OF_TURN
    offer = {"mechanisms": context.broker.gate.listeners[context.listener].mechanisms}
    if session.mechanism is not None:
        session.end("it began its login twice")
        return _OUT_OF_TURN
    if request.mechanism not in offer["mechanisms"]:
        session.end(f"SASL mechanism {request.mechanism[:30]!r} is not enabled")
        return {"error_code": ErrorCode.unsupported_sasl_mechanism, **offer}
    session.mechanism = request.mechanism
    return offer


@handles("sasl_authenticate", 0, 2, needs=BEFORE_LOGIN)
async def sasl_authenticate(context: Context, request: Message) -> Body:
    session, mechanism = context.session, context.session.mechanism
    if session.principal is not None:
        return _OUT_OF_TURN | {"error_message": "this connection needs no login, or has had one"}
    if mechanism is None:
        session.end("it sent SaslAuthenticate before SaslHandshake")
        return _OUT_OF_TURN | {"error_message": "SaslHandshake comes first"}
    refuse_at = monotonic() + context.broker.settings["connection.failed.authentication.delay.ms"] / 1000
    try:
        message = bytes(request.auth_bytes)
        return {"auth_bytes": await _plain(context, message) if mechanism == PLAIN else _scram(context, message)}
    except LoginError as error:
        await asyncio.sleep(refuse_at - monotonic())
        session.end(f"its login failed: {error}")
        problem = f"Authentication failed: invalid user name or password for SASL mechanism {mechanism}"
        return {"error_code": ErrorCode.sasl_authentication_failed, "error_message": problem}


async def _plain(context: Context, message: bytes) -> bytes:
    gate, (user, password) = context.broker.gate, read_plain(message)
    listed = gate.listeners[context.listener].plain_users
    async with gate.hashing:
        credential = gate.accounts.for_plain(user, listed)
        fits = not context.session.ended and await context.broker.tasks.off_loop(credential.has_password, password)
    if not fits or credential != gate.accounts.for_plain(user, listed):
        raise refused(user, user in listed or gate.accounts.knows(user))
    context.session.log_in(user)
    return b""


def _scram(context: Context, message: bytes) -> bytes:
    session = context.session
    if session.scram is None:
        session.scram = Scram(str(session.mechanism), context.broker.gate.accounts)
        return session.scram.challenge(message)
    proof = session.scram.verify(message)
    session.log_in(session.scram.user)
    return proof
