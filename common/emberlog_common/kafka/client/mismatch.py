"""Tells a broker that is stopping from one that wants another protocol. Both just close the connection.

Each check is one more connection to the same address, and sends no credentials.
"""

import socket
import ssl
from contextlib import suppress

from emberlog_common.kafka.client.errors import AccessError
from emberlog_common.kafka.client.security import Tls
from emberlog_common.kafka.client.stores import plain_reason
from emberlog_common.kafka.protocol.api import kafka_api
from emberlog_common.kafka.protocol.framing import encode_request

HOW_TO_SET = "in the client configuration (--client-config or EMBERLOG_CLIENT_CONFIG) or the query's options"

_TIMEOUT = 2.0
_CORRELATION_ID = 0x454D4252


def tls_refusal(failure: BaseException | None, peer: str, prefix: str = "") -> AccessError | None:
    """None for a failure that may pass. `prefix` goes before the names of settings."""
    if isinstance(failure, ssl.SSLCertVerificationError):
        reason = failure.verify_message.rstrip(".")
        advice = (
            "" if "mismatch" in reason or "expired" in reason else f"; name its authority in {prefix}ssl.ca.location"
        )
        return AccessError(f"the certificate of {peer} is not trusted: {reason}{advice}")
    if isinstance(failure, ssl.SSLError) and "ALERT" in (getattr(failure, "reason", None) or ""):
        about = "this client's certificate" if "CERTIFICATE" in failure.reason or "_CA" in failure.reason else "TLS"
        return AccessError(f"{peer} refused {about}: {plain_reason(failure)}")
    return None


def after_no_greeting(address: tuple[str, int], peer: str, tls: Tls | None) -> AccessError | None:
    if tls is None:
        wanted = f"{peer} speaks TLS: set security.protocol to SSL or SASL_SSL {HOW_TO_SET}"
        return AccessError(wanted) if speaks_tls(address) else None
    with suppress(OSError), socket.create_connection(address, _TIMEOUT) as plain:
        if _greets(plain):
            return AccessError(f"{peer} does not speak TLS: set security.protocol to PLAINTEXT or SASL_PLAINTEXT")
    # In TLS 1.3 the server judges the client's certificate after the client's side of the handshake is over.
    with suppress(OSError), socket.create_connection(address, _TIMEOUT) as plain:
        with tls.context().wrap_socket(plain, server_hostname=address[0]) as secured:
            closes = not _greets(secured)
        if closes and speaks_tls(address):
            problem = "does not trust this client's certificate" if tls.identity else "wants a client certificate"
            return AccessError(f"{peer} {problem}: check ssl.keystore.location or ssl.certificate.location")
    return None


def speaks_tls(address: tuple[str, int]) -> bool:
    trusting_none = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    try:
        with socket.create_connection(address, _TIMEOUT) as plain:
            trusting_none.wrap_socket(plain, server_hostname=address[0]).close()
    except OSError as failure:
        return tls_refusal(failure, "") is not None
    return True


def _greets(connection: socket.socket) -> bool:
    """Raises TimeoutError if it neither answers nor closes."""
    try:
        connection.sendall(encode_request(kafka_api("api_versions"), 0, _CORRELATION_ID, "emberlog", {}))
        with connection.makefile("rb") as answer:
            return answer.read(8)[4:] == _CORRELATION_ID.to_bytes(4)
    except (ConnectionError, ssl.SSLError):
        return False
