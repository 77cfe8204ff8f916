"""Listens, accepts connections within the limits, and closes idle ones."""

import errno
import logging
import resource
import socket
from collections import Counter
from collections.abc import Mapping

from emberlog_broker.server.broker import Broker
from emberlog_broker.server.connection import ClientConnection
from emberlog_broker.server.handlers import register_all
from emberlog_broker.server.sockets import MemoryBudget, TlsSocket
from emberlog_broker.settings.listeners import Endpoint
from emberlog_broker.settings.resolution import BrokerSettings
from emberlog_common.errors import EmberlogError

logger = logging.getLogger(__name__)

_BACKLOG = 1024
_ACCEPTS_PER_TURN = 64
_ACCEPT_PAUSE_MS = 100
_WARNING_INTERVAL_S = 10
_IDLE_CHECKS = 4  # per connections.max.idle.ms


class ListenError(EmberlogError):
    pass


def listen(endpoint: Endpoint, settings: BrokerSettings) -> socket.socket:
    listener = socket.socket(socket.AF_INET6 if ":" in endpoint.host else socket.AF_INET)
    try:
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        for option, name in ((socket.SO_SNDBUF, "send"), (socket.SO_RCVBUF, "receive")):
            if (size := settings[f"socket.{name}.buffer.bytes"]) > 0:
                listener.setsockopt(socket.SOL_SOCKET, option, size)
        listener.bind(tuple(endpoint))
        listener.listen(_BACKLOG)
    except OSError as error:
        listener.close()
        reason = "the port is already in use" if error.errno == errno.EADDRINUSE else error.strerror
        raise ListenError(f"cannot listen on {endpoint}: {reason}") from None
    listener.setblocking(False)
    return listener


class Network:
    def __init__(self, broker: Broker, listeners: Mapping[str, socket.socket]) -> None:
        register_all()
        self._broker = broker
        self._loop = broker.tasks.loop
        self._listeners = dict(listeners)
        self._budget = MemoryBudget(broker.settings["queued.max.request.bytes"])
        self._idle_checks: dict[
            ClientConnection, int
        ] = {}  # every connection, and how many checks in a row found it idle
        self._per_host: Counter[str] = Counter()
        self._next_warning = 0.0
        # The other half is for segments: clients must not be able to starve the log of descriptors.
        descriptors = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        self._descriptor_share = 2**31 if descriptors == resource.RLIM_INFINITY else descriptors // 2
        for name in listeners:
            self._watch(name)
        if (idle_ms := broker.settings["connections.max.idle.ms"]) > 0:
            broker.tasks.every(idle_ms / _IDLE_CHECKS, self._close_idle)

    def __len__(self) -> int:
        return len(self._idle_checks)

    def close(self) -> None:
        while self._listeners:
            self._loop.remove_reader(self._listeners.popitem()[1].fileno())
        for connection in list(self._idle_checks):
            connection.close()

    def _watch(self, name: str) -> None:
        if name in self._listeners:
            self._loop.add_reader(self._listeners[name].fileno(), self._accept, name)

    def _accept(self, name: str) -> None:
        for _ in range(_ACCEPTS_PER_TURN):
            try:
                sock, address = self._listeners[name].accept()
            except (BlockingIOError, ConnectionError):
                return
            except OSError as error:  # out of descriptors or memory: trying again at once would spin
                self._warn(f"cannot accept connections: {error.strerror}")
                self._loop.remove_reader(self._listeners[name].fileno())
                self._broker.tasks.call_later(_ACCEPT_PAUSE_MS, self._watch, name)
                return
            if limit := self._limit_reached(address[0]):
                self._warn(f"refusing a connection from {address[0]}: {limit} is reached")
                sock.close()
            else:
                self._open(sock, address[0], name)

    def _limit_reached(self, host: str) -> str | None:
        settings = self._broker.settings
        if len(self._idle_checks) >= settings["max.connections"]:
            return "max.connections"
        if len(self._idle_checks) >= self._descriptor_share:
            return "half the limit on open files"
        return "max.connections.per.ip" if self._per_host[host] >= settings["max.connections.per.ip"] else None

    def _open(self, sock: socket.socket, host: str, listener: str) -> None:
        try:
            sock.setblocking(False)
            sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            sock.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
            tls = self._broker.gate.listeners[listener].tls
            stream = TlsSocket(sock, tls) if tls else sock
        except OSError:  # the client has already gone
            sock.close()
            return
        self._idle_checks[ClientConnection(stream, host, listener, self._broker, self._budget, self._forget)] = 0
        self._per_host[host] += 1

    def _forget(self, connection: ClientConnection) -> None:
        del self._idle_checks[connection]
        self._per_host[connection.host] -= 1
        if not self._per_host[connection.host]:
            del self._per_host[connection.host]

    def _close_idle(self) -> None:
        for connection, checks in list(self._idle_checks.items()):
            checks = self._idle_checks[connection] = 0 if connection.active or connection.awaits_answer else checks + 1
            connection.active = False
            if checks >= _IDLE_CHECKS:
                connection.close()

    def _warn(self, message: str) -> None:
        if self._loop.time() >= self._next_warning:
            self._next_warning = self._loop.time() + _WARNING_INTERVAL_S
            logger.warning("%s", message)
