"""Reads a data source's options, and refuses those that nobody asked for."""

import difflib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TypeVar, overload

from emberlog_common.kafka.client.broker_socket import parse_addresses
from emberlog_common.kafka.connection import Connection, Credentials
from emberlog_connectors.credentials import read_credentials
from emberlog_connectors.errors import OptionError

T = TypeVar("T")

_PREFIX = "kafka."

# Settings of Kafka's Java clients that tune machinery this connector doesn't have. A job that sets them still runs.
_WITHOUT_EFFECT = """
    acks allow.auto.create.topics batch.size buffer.memory check.crcs client.dns.lookup client.rack
    connections.max.idle.ms delivery.timeout.ms enable.idempotence fetch.max.bytes fetch.max.wait.ms fetch.min.bytes
    heartbeat.interval.ms linger.ms max.block.ms max.in.flight.requests.per.connection max.poll.interval.ms
    max.poll.records metadata.max.age.ms receive.buffer.bytes reconnect.backoff.max.ms reconnect.backoff.ms retries
    retry.backoff.ms send.buffer.bytes session.timeout.ms
""".split()  # noqa: SIM905

_REFUSED = {
    "auto.offset.reset": "use startingOffsets",
    "enable.auto.commit": "the checkpoint keeps the offsets, and kafka.group.id publishes them",
    "interceptor.classes": "Java classes can't run in this connector",
    "partitioner.class": "give the rows a partition column",
    "transactional.id": "the sink runs its own transactions",
    **dict.fromkeys(["key.deserializer", "value.deserializer"], "cast the column, or set schema.registry.url"),
    **dict.fromkeys(["key.serializer", "value.serializer"], "cast the column, or set schema.registry.url"),
}


class Options:
    """Names are matched in any case, and a client setting (a dotted name) with or without `kafka.` before it."""

    def __init__(self, given: Mapping[str, str]) -> None:
        self._given: dict[str, str] = {}
        self._spelling: dict[str, str] = {}
        for name, value in given.items():
            plain = _plain(name)
            text = str(value)
            if self._given.setdefault(plain, text) != text:
                raise OptionError(f"the options {self._spelling[plain]} and {name} are one setting, and they differ")
            self._spelling[plain] = name
        self._known: dict[str, str] = {}

    def text(self, name: str) -> str | None:
        self._known[_plain(name)] = name
        return self._given.get(_plain(name))

    def choice(self, name: str, choices: Mapping[str, T], default: T) -> T:
        text = self.text(name)
        if text is None:
            return default
        for spelling, value in choices.items():
            if spelling.lower() == text.strip().lower():
                return value
        raise OptionError(f"{name} must be {' or '.join(choices)}, not {text!r}")

    def flag(self, name: str, default: bool) -> bool:
        return self.choice(name, {"true": True, "false": False}, default)

    @overload
    def number(self, name: str, default: int, *, least: int = 1) -> int: ...
    @overload
    def number(self, name: str, default: None = None, *, least: int = 1) -> int | None: ...
    def number(self, name: str, default: int | None = None, *, least: int = 1) -> int | None:
        text = self.text(name)
        if text is None:
            return default
        if not text.strip().isdecimal() or not least <= int(text) < 2**63:
            raise OptionError(f"{name} must be a whole number, {least} or more, not {text!r}")
        return int(text)

    def ignore(self, names: Iterable[str]) -> None:
        for name in names:
            self.text(name)

    def refuse_the_rest(self) -> None:
        """Call it once every option has been asked for."""
        if any(plain.startswith("option.") for plain in self._given):
            raise OptionError(
                "Spark stores a catalog table's options, but does not give them to a Python source when the table is "
                "read: load the topic, and call createOrReplaceTempView"
            )
        for plain in sorted(self._given.keys() - self._known.keys()):
            given = self._spelling[plain]
            if plain in _REFUSED:
                raise OptionError(f"the option {given} is not supported: {_REFUSED[plain]}")
            nearest = difflib.get_close_matches(plain, self._known, n=1, cutoff=0)[0]
            raise OptionError(f"unknown option {given}; the nearest is {self._known[nearest]}")


def _plain(name: str) -> str:
    return name.lower().removeprefix(_PREFIX)


def read_connection(options: Options, credentials: Credentials | None = None) -> Connection:
    """Credentials that are not given come from the options, or else from the client file."""
    options.ignore(_PREFIX + name for name in _WITHOUT_EFFECT)
    credentials = credentials or read_credentials(options)
    if (servers := options.text("bootstrap.servers")) is not None:
        parse_addresses(servers)
    return Connection(
        servers or "",
        options.text("schema.registry.url") or "",
        credentials,
        client_id=options.text("kafka.client.id") or "emberlog-spark",
        request_timeout=options.number("kafka.request.timeout.ms", 30_000) / 1000,
        patience=options.number("kafka.default.api.timeout.ms", 60_000) / 1000,
    )


def read_directory(options: Options, connection: Connection) -> Path | None:
    """Returns the data directory to use in place of a broker. Call it last: it refuses the options left unread."""
    path = options.text("path") or ""
    options.refuse_the_rest()  # so that a misspelt option is reported as that, and not as a missing one
    if connection.bootstrap_servers and path:
        raise OptionError("set bootstrap.servers or path, not both")
    if not (path := path.removeprefix("file:")) and not connection.bootstrap_servers:
        raise OptionError("set bootstrap.servers to a broker's address, or path to a data directory")
    return Path(path) if path else None
