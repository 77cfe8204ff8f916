"""The same security, in the words of confluent-kafka's clients."""

import atexit
import os
import shutil
import tempfile
from functools import cache
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from emberlog_common.kafka.client.security import Tls
from emberlog_common.kafka.connection import Connection


def kafka_settings(connection: Connection) -> dict[str, Any]:
    """librdkafka retries a refused login in silence until it times out, so call `check_access` first."""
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
