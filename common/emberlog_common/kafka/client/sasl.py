"""The client's side of SASL PLAIN and SCRAM, with no I/O."""

import re
from collections.abc import Generator, Mapping
from dataclasses import dataclass, field
from typing import Any

from emberlog_common.kafka.client.errors import AccessError, ClientConfigError
from emberlog_common.kafka.protocol.api import Api, kafka_api
from emberlog_common.kafka.protocol.codec import Message
from emberlog_common.kafka.protocol.errors import ErrorCode

MECHANISMS = ("PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512")
LOGIN_NAMES = ("sasl.mechanism", "sasl.mechanisms", "sasl.jaas.config", "sasl.username", "sasl.password")

Call = tuple[Api, int, Mapping[str, Any]]

_VALUE = r"""(?:"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|[^\s"';=]+)"""
_OPTION = re.compile(rf"""([^\s"';=]+)\s*=\s*({_VALUE})""", re.DOTALL)
_MODULE = re.compile(rf"\s*[\w.$]+\s+(?:required|requisite|sufficient|optional)((?:\s+{_OPTION.pattern})*)\s*;?\s*")
_ESCAPED = {"n": "\n", "t": "\t", "r": "\r"}


@dataclass(frozen=True)
class Login:
    mechanism: str
    user: str
    password: str = field(repr=False)


def parse_jaas(text: str) -> dict[str, str]:
    """The options of one login module."""
    if (module := _MODULE.fullmatch(text)) is None:
        raise ClientConfigError('sasl.jaas.config must look like: LoginModule required username="..." password="...";')
    return {name: _unquoted(value) for name, value in _OPTION.findall(module[1])}


def read_login(given: Mapping[str, str]) -> Login:
    mechanism = (given.get("sasl.mechanism") or given.get("sasl.mechanisms") or "").upper()
    if mechanism not in MECHANISMS:
        instead = f", not {mechanism}" if mechanism else ""
        raise ClientConfigError(f"sasl.mechanism must be {' or '.join(MECHANISMS)}{instead}")
    user, password = given.get("sasl.username"), given.get("sasl.password")
    if jaas := given.get("sasl.jaas.config"):
        if user or password:
            raise ClientConfigError("set sasl.jaas.config, or sasl.username and sasl.password, not both")
        user, password = map(parse_jaas(jaas).get, ("username", "password"))
    if not user or not password:
        raise ClientConfigError(
            "SASL needs a user and a password: sasl.username and sasl.password, or sasl.jaas.config"
        )
    if "\0" in user + password:
        raise ClientConfigError("a SASL user or password can't hold a NUL character")
    return Login(mechanism, user, password)


def login_calls(login: Login, peer: str) -> Generator[Call, Message, None]:
    """Yields each request, and is sent its response. Ends once the broker has accepted the login."""
    offer = yield kafka_api("sasl_handshake"), 1, {"mechanism": login.mechanism}
    if offer.error_code == ErrorCode.illegal_sasl_state or (offer.error_code and not offer.mechanisms):
        raise no_login_wanted(peer)
    if offer.error_code:
        raise AccessError(
            f"{peer} does not take {login.mechanism}: set sasl.mechanism to {' or '.join(offer.mechanisms)}"
        )

    def say(text: str) -> Generator[Call, Message, bytes]:
        answer = yield kafka_api("sasl_authenticate"), 1, {"auth_bytes": text.encode()}
        if answer.error_code:
            raise AccessError(
                f"{peer} refused the login of {login.user!r} with {login.mechanism}: the user or the password is wrong"
            )
        return bytes(answer.auth_bytes)

    if login.mechanism == "PLAIN":
        yield from say(f"\0{login.user}\0{login.password}")
        return
    from scramp import ScramClient, ScramException

    # Kafka takes both as they are typed, where scramp would normalize them.
    scram: Any = ScramClient([login.mechanism], "user", "password")
    scram.username.username, scram.password = login.user, login.password.encode()
    try:
        scram.set_server_first((yield from say(scram.get_client_first())).decode())
        scram.set_server_final((yield from say(scram.get_client_final())).decode())
    except (ScramException, ValueError) as failure:
        raise AccessError(f"{peer} did not prove that it knows the password of {login.user!r}: {failure}") from None


def no_login_wanted(peer: str) -> AccessError:
    return AccessError(f"{peer} takes no SASL login: set security.protocol to SSL or PLAINTEXT, or use another port")


def _unquoted(value: str) -> str:
    if value[0] not in "\"'":
        return value
    return re.sub(r"\\(.)", lambda escape: _ESCAPED.get(escape[1], escape[1]), value[1:-1])
