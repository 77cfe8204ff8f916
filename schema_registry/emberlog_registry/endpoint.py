"""One address of a registry: makes a request once, and tells a refusal from an outage."""

import re
import ssl
from typing import Any
from urllib.parse import urlsplit

import httpx

from emberlog_common.kafka.client.broker_socket import HOW_TO_SET, speaks_tls, tls_refusal
from emberlog_common.kafka.client.errors import AccessError
from emberlog_common.kafka.connection import Connection
from emberlog_registry.errors import Code, NotFoundError, RegistryError, RegistryUnavailableError

# An answer may take longer than the registry waits for its broker. A dead host is given up sooner, for the next one.
_TIMEOUT = httpx.Timeout(60.0, connect=5.0)
_RETRIED_STATUSES = (408, 429, 500, 502, 503, 504)


class Endpoint:
    def __init__(self, url: str, connection: Connection) -> None:
        security = connection.credentials.registry
        try:
            parts = urlsplit(url)
            if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
                raise ValueError
            if "@" in parts.path + parts.query + parts.fragment:  # a password's start would pass for a port
                raise RegistryError("the registry's URL has a password with / ? or #: put it in basic.auth.user.info")
            # Loading the certificate store is the slowest part of making a client.
            verify = security.tls.context() if parts.scheme == "https" else False
            self._http = httpx.Client(base_url=url, timeout=_TIMEOUT, verify=verify)
        except (ValueError, httpx.InvalidURL):
            shown = without_password(url)
            raise RegistryError(f"the registry's URL must look like http://HOST:PORT, not {shown!r}") from None
        if security.user_info and parts.username is None:
            self._http.auth = httpx.BasicAuth(*security.user_info.split(":", 1))
        self._address = parts.netloc.rpartition("@")[2]  # with no password, for messages

    def close(self) -> None:
        self._http.close()

    def call(self, method: str, path: str, body: dict[str, Any] | None) -> Any:
        try:
            response = self._http.request(method, path, json=body)
        except httpx.RequestError as error:
            raise self._refusal(error) or RegistryUnavailableError(
                f"can't reach the schema registry at {self._address}: {error}"
            ) from None
        if response.status_code in (401, 403):
            raise AccessError(f"the schema registry at {self._address} {self._denial(response)}")
        try:
            answer = response.json()
            if response.is_success:
                return answer
            code, message = int(answer["error_code"]), str(answer["message"])
        except (ValueError, LookupError, TypeError):
            # A proxy's 404 says nothing about the schema, so it must not pass for "not found".
            raise RegistryUnavailableError(
                f"{self._address} answered HTTP {response.status_code}, and not as a schema registry"
            ) from None
        if response.status_code in _RETRIED_STATUSES:
            raise RegistryUnavailableError(f"the schema registry at {self._address} failed: {message}", code)
        if code == Code.NO_SUCH_ROUTE:
            raise RegistryUnavailableError(f"the schema registry at {self._address} has no route {response.url.path}")
        raise (NotFoundError if response.status_code == 404 else RegistryError)(message, code)

    def _denial(self, response: httpx.Response) -> str:
        if response.status_code == 403:
            return f"does not allow this client to {response.request.method} {response.url.path}"
        if "authorization" in response.request.headers:
            return "refused the login: the user or the password is wrong"
        return f"wants a login: set basic.auth.user.info {HOW_TO_SET}"

    def _refusal(self, error: httpx.RequestError) -> AccessError | None:
        """None for a failure that may pass."""
        peer, url = f"the schema registry at {self._address}", self._http.base_url
        cause: BaseException | None = error
        while cause and not isinstance(cause, ssl.SSLError):
            cause = cause.__cause__ or cause.__context__
        if getattr(cause, "reason", None) in ("WRONG_VERSION_NUMBER", "RECORD_LAYER_FAILURE"):
            return AccessError(f"{peer} does not speak TLS: its URL starts with http://")
        hung_up = isinstance(error, httpx.ReadError | httpx.RemoteProtocolError)
        if hung_up and url.scheme == "http" and speaks_tls((url.host, url.port or 80)):
            return AccessError(f"{peer} speaks TLS: its URL starts with https://")
        return tls_refusal(cause, peer, "schema.registry.")


def split_urls(urls: str) -> list[str]:
    """A password may hold a comma, so only one before a scheme parts two URLs."""
    return re.split(r"\s*,\s*(?=\w+://)", urls)


def without_password(urls: str) -> str:
    return re.sub(r"(?s)^(\w+://)?.*@", r"\1", urls)
