"""Builds confluent-kafka's clients from a connection. Nothing else in Emberlog makes one.

They log nothing, because each failure that matters reaches its caller as an error. librdkafka retries a refused login
in silence until it times out, so call `check_access` first.
"""

import atexit
import os
import shutil
import tempfile
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from confluent_kafka import Consumer, KafkaError, Producer
from confluent_kafka.admin import AdminClient

from emberlog_common.kafka.client.errors import DENIED
from emberlog_common.kafka.client.security import Tls
from emberlog_common.kafka.connection import Connection
from emberlog_common.text import printable

Settings = Mapping[str, Any] | None  # librdkafka's, which go before ours

_EVERY_CLIENT = {
    "log_level": 0,
    "log.queue": True,  # holds back the fatal lines too
    "reconnect.backoff.max.ms": 500,
    "topic.metadata.refresh.interval.ms": 2000,  # nothing else tells that a silent leader was replaced
}


def new_admin(connection: Connection, settings: Settings = None) -> AdminClient:
    return AdminClient(_merged(connection, {}, settings))


def new_producer(connection: Connection, settings: Settings = None) -> Producer:
    """A resend stores nothing twice, and a key goes to the partition that Java's clients would choose."""
    return Producer(_merged(connection, {"enable.idempotence": True, "partitioner": "murmur2_random"}, settings))


def new_consumer(connection: Connection, group: str, settings: Settings = None) -> Consumer:
    """It checks checksums, commits only when told to, and starts at the earliest offset if the group has none."""
    own = {"group.id": group, "check.crcs": True, "enable.auto.commit": False, "auto.offset.reset": "earliest"}
    return Consumer(_merged(connection, own, settings))


def explain_error(error: object) -> str:
    """Returns a `KafkaError`, or anything else that a client fails with, as one line for a user."""
    if isinstance(error, KafkaError):
        resource = DENIED.get(error.code())
        error = f"not authorized: no ACL on the {resource} allows this" if resource else error.str()
    return printable(str(error).removeprefix("Broker: ").removeprefix("Local: "))


def _merged(connection: Connection, own: Mapping[str, Any], given: Settings) -> dict[str, Any]:
    return {**kafka_settings(connection), "client.id": connection.client_id, **_EVERY_CLIENT, **own, **(given or {})}


def kafka_settings(connection: Connection) -> dict[str, Any]:
    """Returns the brokers' addresses and the credentials, in librdkafka's words."""
    settings: dict[str, Any] = {"bootstrap.servers": connection.bootstrap_servers}
    security = connection.credentials.broker
    tls, login = security.tls, security.login
    if tls or login:
        settings["security.protocol"] = security.protocol
    if login:
        settings |= {"sasl.mechanism": login.mechanism, "sasl.username": login.user, "sasl.password": login.password}
    if tls:
        settings["ssl.endpoint.identification.algorithm"] = "https" if tls.check_host_name else "none"
        if tls.trusted:
            settings["ssl.ca.pem"] = tls.trusted
        if tls.identity:
            settings |= {"ssl.certificate.pem": tls.identity.chain, "ssl.key.pem": tls.identity.key}
    return settings


def registry_settings(connection: Connection) -> dict[str, Any]:
    """For `SchemaRegistryClient`."""
    security, parts = connection.credentials.registry, urlsplit(connection.registry_url)
    settings: dict[str, Any] = {"url": connection.registry_url}
    if security.user_info and parts.username is None:
        settings["basic.auth.user.info"] = security.user_info
    return settings | (_as_files(security.tls) if parts.scheme == "https" else {})


@cache
def _as_files(tls: Tls) -> dict[str, str]:
    """That client reads only files. The key's file is encrypted, and its password is kept in memory."""
    if not tls.trusted and not tls.identity:
        return {}
    folder, maker = Path(tempfile.mkdtemp(prefix="emberlog-tls-")), os.getpid()

    @atexit.register
    def remove() -> None:
        if os.getpid() == maker:  # not when a forked child ends
            shutil.rmtree(folder, ignore_errors=True)

    settings = {}
    if tls.trusted:
        (folder / "ca.pem").write_text(tls.trusted)
        settings["ssl.ca.location"] = str(folder / "ca.pem")
    if tls.identity:
        own = folder / "identity.pem"
        settings |= {"ssl.certificate.location": str(own), "ssl.key.password": tls.identity.save(own)}
    return settings
