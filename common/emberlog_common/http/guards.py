"""What a request must pass before an app sees it."""

import asyncio
import base64
import ipaddress
import re
import socket
from collections.abc import Iterable, Mapping
from concurrent.futures import Executor

from emberlog_common.http.credentials import PasswordFile
from emberlog_common.http.exchange import Receive, Refusal

_HOST = re.compile(r"(?:\[([0-9a-f:.]+)\]|([a-z0-9._-]+?)\.?)(?::[0-9]*)?")
_CHALLENGE = [(b"www-authenticate", b'Basic realm="Emberlog", charset="UTF-8"')]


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
    if method in ("GET", "HEAD", "OPTIONS"):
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
