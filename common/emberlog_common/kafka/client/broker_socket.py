"""One socket to one broker, and the checks that say why a broker closed it.

A broker that is stopping and one that wants another protocol both just close the connection. Each check that tells
them apart is one more connection to the same address, and sends no credentials.
"""

import socket
import ssl
import time
from collections.abc import Mapping
from contextlib import closing, suppress
from dataclasses import replace
from typing import Any, NamedTuple

from emberlog_common.errors import EmberlogError
from emberlog_common.kafka.client.errors import AccessError, BrokerUnavailableError, UnsupportedApiError
from emberlog_common.kafka.client.security import Login, Tls, login_calls, no_login_wanted
from emberlog_common.kafka.client.stores import plain_reason
from emberlog_common.kafka.connection import Connection
from emberlog_common.kafka.protocol.codec import INT32, Api, Message, decode_response, encode_request, kafka_api
from emberlog_common.kafka.protocol.errors import ErrorCode, MalformedMessageError

# Something that is not a broker, such as a web server, answers with text that reads as a huge size.
_MAX_RESPONSE_BYTES = 256 * 1024 * 1024
_CONNECT_TIMEOUT = 5.0
_FIRST_CALL = 2  # the correlation id that follows the greeting when there is no login
HOW_TO_SET = "in the client configuration (--client-config or EMBERLOG_CLIENT_CONFIG) or the query's options"

OLDEST_KAFKA = "2.8"  # the first with topic ids
# A broker that throttles a client is alive, so it is given this many times the connection's patience.
THROTTLED_PATIENCE = 10
# OpenSSL's codes for a certificate whose chain reaches no trusted authority.
_UNKNOWN_AUTHORITY = (2, 18, 19, 20, 21)

_CHECK_TIMEOUT = 2.0
_CHECK_ID = 0x454D4252


class Address(NamedTuple):
    host: str
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


def parse_addresses(text: str) -> list[Address]:
    """Reads a `bootstrap.servers` value."""
    addresses = []
    for server in text.split(","):
        host, _, port = server.strip().rpartition("://")[2].rpartition(":")
        if not host or not port.isdecimal() or not 0 < int(port) < 65536:
            raise EmberlogError(f"a broker's address is HOST:PORT, not {server.strip()!r}")
        addresses.append(Address(host.strip("[]"), int(port)))
    return addresses


class BrokerSocket:
    """After an OSError the stream's position is unknown: close the socket."""

    def __init__(self, address: Address, connection: Connection) -> None:
        self.address = address
        timeout, security = connection.request_timeout, connection.credentials.broker
        self._connection, self._security, self._peer = connection, security, f"the broker at {address}"
        self._correlation_id, self._throttled_until = 0, 0.0
        self._socket = socket.create_connection(address, min(timeout, _CONNECT_TIMEOUT))
        try:  # a paused broker still accepts connections, so the greeting is part of connecting
            self._versions = {api.api_key: range(api.min_version, api.max_version + 1) for api in self._greet()}
            self._socket.settimeout(timeout)
            if security.login:
                self._log_in(security.login)
        except BaseException:
            self.close()
            raise

    def supports(self, api: Api, version: int = 0) -> bool:
        return version in self._versions.get(api.key, ())

    def call(self, api: Api, version: int, body: Mapping[str, Any]) -> Message:
        if not self.supports(api, version):
            raise UnsupportedApiError(
                f"{self._peer} does not have version {version} of {api.name}. "
                f"Emberlog works with its own broker, and with Apache Kafka {OLDEST_KAFKA} or later"
            )
        self._wait_out_throttle()
        try:
            return self._exchange(api, version, body)
        except (ConnectionError, ssl.SSLError):
            if self._correlation_id == _FIRST_CALL and api is not kafka_api("sasl_handshake"):
                self._refuse_if_login_wanted()
            raise

    def close(self) -> None:
        self._socket.close()

    def _wait_out_throttle(self) -> None:
        """Kafka answers a client that is over a quota at once, and then reads nothing from it for the time it names."""
        if (left := self._throttled_until - time.monotonic()) > 0:
            if left > max(THROTTLED_PATIENCE * self._connection.patience, self._connection.request_timeout):
                raise BrokerUnavailableError(f"{self._peer} throttles this client for {left:.0f} s: raise its quota")
            time.sleep(left)

    def _greet(self) -> Any:
        tls = self._security.tls
        try:
            self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            if tls:
                self._socket = tls.context().wrap_socket(self._socket, server_hostname=self.address.host)
            return self._exchange(kafka_api("api_versions"), 0, {}).api_keys
        except (ConnectionError, ssl.SSLError, MalformedMessageError) as failure:
            if refusal := tls_refusal(failure, self._peer) or after_no_greeting(self.address, self._peer, tls):
                raise refusal from None
            raise

    def _log_in(self, login: Login) -> None:
        if not self.supports(kafka_api("sasl_handshake"), 1):
            raise no_login_wanted(self._peer)
        calls = login_calls(login, self._peer)
        with suppress(StopIteration):
            call = next(calls)
            while True:
                call = calls.send(self._exchange(*call))

    def _refuse_if_login_wanted(self) -> None:
        """A broker that wants a login closes the connection without a word, but names its mechanisms if asked."""
        mechanisms = ()
        with (
            suppress(OSError, EmberlogError),
            closing(BrokerSocket(self.address, replace(self._connection, request_timeout=_CONNECT_TIMEOUT))) as again,
        ):
            answer = again.call(kafka_api("sasl_handshake"), 1, {"mechanism": ""})
            mechanisms = answer.mechanisms if answer.error_code == ErrorCode.unsupported_sasl_mechanism else ()
        if mechanisms:
            raise AccessError(
                f"{self._peer} wants a login with {' or '.join(mechanisms)}: "
                f"set security.protocol to SASL_{self._security.protocol} {HOW_TO_SET}"
            ) from None

    def _exchange(self, api: Api, version: int, body: Mapping[str, Any]) -> Message:
        self._correlation_id += 1
        self._socket.sendall(encode_request(api, version, self._correlation_id, self._connection.client_id, body))
        (size,) = INT32.unpack(self._receive(INT32.size))
        if not 0 <= size <= _MAX_RESPONSE_BYTES:
            raise MalformedMessageError(f"{self.address} does not speak Kafka's protocol")
        correlation_id, response = decode_response(api, version, self._receive(size))
        if correlation_id != self._correlation_id:
            raise MalformedMessageError(f"{self.address} answered another request than the one sent")
        self._throttled_until = time.monotonic() + vars(response).get("throttle_time", 0) / 1000
        return response

    def _receive(self, size: int) -> bytearray:
        buffer = bytearray(size)
        rest = memoryview(buffer)
        while rest:
            received = self._socket.recv_into(rest)
            if not received:
                raise ConnectionResetError("the broker closed the connection")
            rest = rest[received:]
        return buffer


def tls_refusal(failure: BaseException | None, peer: str, prefix: str = "") -> AccessError | None:
    """None for a failure that may pass. `prefix` goes before the names of settings."""
    if isinstance(failure, ssl.SSLCertVerificationError):
        reason = failure.verify_message.rstrip(".")
        advice = f"; name its authority in {prefix}ssl.ca.location" if failure.verify_code in _UNKNOWN_AUTHORITY else ""
        return AccessError(f"the certificate of {peer} is not trusted: {reason}{advice}")
    if isinstance(failure, ssl.SSLError) and "ALERT" in (getattr(failure, "reason", None) or ""):
        about = "this client's certificate" if "CERTIFICATE" in failure.reason or "_CA" in failure.reason else "TLS"
        return AccessError(f"{peer} refused {about}: {plain_reason(failure)}")
    return None


def after_no_greeting(address: tuple[str, int], peer: str, tls: Tls | None) -> AccessError | None:
    if tls is None:
        wanted = f"{peer} speaks TLS: set security.protocol to SSL or SASL_SSL {HOW_TO_SET}"
        return AccessError(wanted) if speaks_tls(address) else None
    with suppress(OSError), socket.create_connection(address, _CHECK_TIMEOUT) as plain:
        if _greets(plain):
            return AccessError(f"{peer} does not speak TLS: set security.protocol to PLAINTEXT or SASL_PLAINTEXT")
    # In TLS 1.3 the server judges the client's certificate after the client's side of the handshake is over.
    with suppress(OSError), socket.create_connection(address, _CHECK_TIMEOUT) as plain:
        with tls.context().wrap_socket(plain, server_hostname=address[0]) as secured:
            closes = not _greets(secured)
        if closes and speaks_tls(address):
            problem = "does not trust this client's certificate" if tls.identity else "wants a client certificate"
            return AccessError(f"{peer} {problem}: check ssl.keystore.location or ssl.certificate.location")
    return None


def speaks_tls(address: tuple[str, int]) -> bool:
    trusting_none = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    try:
        with socket.create_connection(address, _CHECK_TIMEOUT) as plain:
            trusting_none.wrap_socket(plain, server_hostname=address[0]).close()
    except OSError as failure:
        return tls_refusal(failure, "") is not None
    return True


def _greets(connection: socket.socket) -> bool:
    """Raises TimeoutError if it neither answers nor closes."""
    try:
        connection.sendall(encode_request(kafka_api("api_versions"), 0, _CHECK_ID, "emberlog", {}))
        with connection.makefile("rb") as answer:
            return answer.read(8)[4:] == _CHECK_ID.to_bytes(4)
    except (ConnectionError, ssl.SSLError):
        return False
