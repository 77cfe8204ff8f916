"""Runs an HTTP server on a thread, with TLS if it has a certificate."""

import asyncio
import ipaddress
import logging
import os
import socket
import ssl
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NoReturn, Self

import uvicorn

from emberlog_common.errors import EmberlogError
from emberlog_common.http.credentials import PasswordFile
from emberlog_common.http.front import Front, Hosts, Probes
from emberlog_common.http.serving import Serving
from emberlog_common.signals import stop_requests

logger = logging.getLogger(__name__)

_GRACE_SECONDS = 5  # for requests under way when the server stops
_BACKLOG = 65535  # for a burst of long-pollers; the system lowers it to its own limit


class PortError(EmberlogError):
    pass


class _Uvicorn(uvicorn.Server):
    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        """Closing TLS waits for the client's farewell, which an idle client never sends.

        This uses uvicorn's own list of connections, because its public timeout would cut running requests short too.
        """
        stopping = asyncio.ensure_future(super().shutdown(sockets))
        while not (await asyncio.wait([stopping], timeout=0.1))[0]:
            for connection in list(self.server_state.connections) if self.config.ssl else ():
                if connection.transport.is_closing():
                    connection.transport.abort()
        await stopping


class WebServer:
    """Entering raises whatever keeps it from serving; afterwards `url` answers."""

    url: str

    def __init__(
        self,
        app: Any,
        serving: Serving,
        name: str,
        port: int,
        ready: Callable[[], object] | None,
        metrics: Callable[[], Iterable[Any]] | None,
        max_body_bytes: int,
        reading_posts: str,
    ) -> None:
        self._app, self._serving, self._name, self._port = app, serving, name, port
        self._probes, self._max_body_bytes = Probes(ready, metrics), max_body_bytes
        self._reading_posts = reading_posts

    def __enter__(self) -> Self:
        serving = self._serving
        tls = server_context(serving)
        credentials = PasswordFile(Path(serving.credentials)) if serving.credentials is not None else None
        with ExitStack() as stack:
            listener = stack.enter_context(self._listen())
            address, port = listener.getsockname()[:2]
            bound = ipaddress.ip_address(address)
            host = ("::1" if bound.version == 6 else "127.0.0.1") if bound.is_unspecified else serving.host
            self.url = f"{'https' if tls else 'http'}://{f'[{host}]' if ':' in host else host}:{port}"
            if not bound.is_loopback:
                self._warn_if_open(f"{address} port {port}")
            hosts = Hosts([host, *serving.allowed_hosts, *certified_names(serving)], loopback_only=bound.is_loopback)
            # One thread, so that a flood of wrong passwords takes one core at most, and delays no user who is known.
            hasher = stack.enter_context(ThreadPoolExecutor(1, "passwords"))
            config = uvicorn.Config(
                Front(
                    self._app,
                    hosts,
                    credentials,
                    hasher,
                    self._probes,
                    self._max_body_bytes,
                    serving.only_users,
                    self._reading_posts,
                ),
                backlog=_BACKLOG,
                interface="asgi3",
                lifespan="off",
                ws="none",
                log_config=None,
                access_log=False,
                server_header=False,
                timeout_graceful_shutdown=_GRACE_SECONDS,
            )
            config.load()
            config.ssl = tls
            server = _Uvicorn(config)
            self._thread = threading.Thread(target=server.run, args=([listener],), name=self._name, daemon=True)
            self._thread.start()
            stack.callback(self._thread.join)
            stack.callback(setattr, server, "should_exit", True)
            self._cleanup = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def is_alive(self) -> bool:
        return self._thread.is_alive()

    def wait(self, announcement: str = "") -> None:
        """Prints the announcement, and returns on Ctrl-C or SIGTERM. For the main thread."""
        with stop_requests() as stop:
            if announcement:
                print(announcement, flush=True)
            while not stop.wait(1):
                if not self.is_alive():
                    raise EmberlogError(f"the {self._name}'s HTTP server stopped")

    def _listen(self) -> socket.socket:
        host = self._serving.host
        try:
            return socket.create_server(
                (host, self._port), family=socket.AF_INET6 if ":" in host else socket.AF_INET, backlog=_BACKLOG
            )
        except OSError as error:
            reason = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror
        except (OverflowError, TypeError) as error:
            reason = str(error)
        raise PortError(f"the {self._name} can't listen on {host}:{self._port}: {reason}")

    def _warn_if_open(self, where: str) -> None:
        if self._serving.credentials is None:
            logger.warning("the %s listens on %s with no authentication: anyone there can use it", self._name, where)
        elif not self._serving.tls_cert:
            logger.warning("the %s listens on %s without TLS: passwords travel unencrypted", self._name, where)


def server_context(serving: Serving) -> ssl.SSLContext | None:
    certificate, key = serving.tls_cert, serving.tls_key or serving.tls_cert
    if not (certificate and key):
        if key:
            raise EmberlogError("a TLS key needs its certificate: give --tls-cert too")
        return None

    def refuse_to_prompt() -> NoReturn:
        raise EmberlogError(f"the TLS key in {key} is encrypted: give one that is not, in a private file")

    for path in (certificate, key):
        try:
            Path(path).open("rb").close()
        except OSError as error:
            raise EmberlogError(f"cannot read {path} for TLS: {error.strerror}") from None
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    context.minimum_version = ssl.TLSVersion.TLSv1_2
    try:
        context.load_cert_chain(certificate, key, refuse_to_prompt)
    except ssl.SSLError as error:
        if error.reason in ("KEY_VALUES_MISMATCH", "NO_CERTIFICATE_ASSIGNED"):
            raise EmberlogError(f"the key in {key} does not belong to the certificate in {certificate}") from None
        files = certificate if key == certificate else f"{certificate} and {key}"
        problem = error.reason.lower().replace("_", " ") if error.reason else "expected a PEM certificate and its key"
        raise EmberlogError(f"cannot serve TLS with {files}: {problem}") from None
    return context


def certified_names(serving: Serving) -> list[str]:
    """Whoever made the certificate meant clients to use these."""
    if not serving.tls_cert:
        return []
    from cryptography import x509

    try:
        extensions = x509.load_pem_x509_certificate(Path(serving.tls_cert).read_bytes()).extensions
        names = extensions.get_extension_for_class(x509.SubjectAlternativeName).value.get_values_for_type(x509.DNSName)
    except (ValueError, x509.ExtensionNotFound):
        return []
    return [name for name in names if "*" not in name]
