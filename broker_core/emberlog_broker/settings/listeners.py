"""`listeners` and `advertised.listeners`."""

import re
import socket
from collections.abc import Collection
from typing import NamedTuple

from emberlog_broker.settings.resolution import BrokerSettings
from emberlog_broker.settings.security_table import PROTOCOLS
from emberlog_common.errors import SettingError

_LISTENER = re.compile(r"([\w-]+)://(?:\[([0-9a-zA-Z:.%]+)\]|([\w.-]*)):([0-9]{1,5})")
_EVERY_INTERFACE = ("", "0.0.0.0", "::")


class Endpoint(NamedTuple):
    host: str
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


def listeners(settings: BrokerSettings) -> dict[str, Endpoint]:
    """Returns where to listen, by listener name."""
    controllers = {name.upper() for name in settings["controller.listener.names"] or ()}
    endpoints = {name: at for name, at in _parse(settings, "listeners").items() if name not in controllers}
    if not endpoints:
        raise SettingError("listeners names no address for clients")
    for name in endpoints:
        protocol_of(settings, name)
    prefixes = tuple(f"listener.name.{name.lower()}." for name in (*endpoints, *controllers))
    if stray := next((name for name in settings.per_listener if not name.startswith(prefixes)), None):
        raise SettingError(f"{stray} is for a listener that is not in listeners")
    if unknown := _parse(settings, "advertised.listeners").keys() - endpoints.keys() - controllers:
        raise SettingError(f"advertised.listeners names {min(unknown)}, which is not in listeners")
    return endpoints


def protocol_of(settings: BrokerSettings, listener: str) -> str:
    protocols = dict(entry.upper().partition(":")[::2] for entry in settings["listener.security.protocol.map"] or ())
    if (protocol := protocols.get(listener, listener)) not in PROTOCOLS:
        raise SettingError(
            f"listener {listener} needs {listener}:PROTOCOL in listener.security.protocol.map, "
            f"with one of {', '.join(PROTOCOLS)}"
        )
    return str(protocol)


def advertised(settings: BrokerSettings, name: str, bound: Endpoint) -> Endpoint:
    """Returns the address that a listener's clients are told."""
    host, port = _parse(settings, "advertised.listeners").get(name, bound)
    return Endpoint(socket.gethostname() if host in _EVERY_INTERFACE else host, port or bound.port)


def peer_listener(settings: BrokerSettings, names: Collection[str]) -> str:
    """Returns the listener on which brokers call each other."""
    if protocol := settings["security.inter.broker.protocol"]:
        if settings["inter.broker.listener.name"]:
            raise SettingError("set inter.broker.listener.name or security.inter.broker.protocol, not both")
        if fitting := [name for name in names if protocol_of(settings, name) == protocol]:
            return fitting[0]
        raise SettingError(f"security.inter.broker.protocol is {protocol}, which no listener has")
    name = str(settings["inter.broker.listener.name"] or next(iter(names))).upper()
    if name not in names:
        raise SettingError(f"inter.broker.listener.name is {name[:100]!r}, which is not in listeners")
    return name


def _parse(settings: BrokerSettings, setting: str) -> dict[str, Endpoint]:
    endpoints: dict[str, Endpoint] = {}
    for text in settings[setting] or ():
        match = _LISTENER.fullmatch(text)
        if not match or int(match[4]) > 65535:
            raise SettingError(f"invalid value {text!r} for {setting}: expected the form PLAINTEXT://127.0.0.1:9092")
        if match[1].upper() in endpoints:
            raise SettingError(f"{setting} names {match[1]} twice")
        endpoints[match[1].upper()] = Endpoint(match[2] or match[3], int(match[4]))
    return endpoints
