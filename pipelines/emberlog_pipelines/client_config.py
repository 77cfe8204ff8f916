"""`emberlog.client_config`: the settings with which a program's own clients reach the cluster and the registry."""

import os
from typing import Any

from emberlog_common import defaults
from emberlog_common.kafka.client.cluster import check_access
from emberlog_common.kafka.client.config import client_file, pinned
from emberlog_common.kafka.client.librdkafka import librdkafka_settings, registry_settings


class ClientConfig:
    def __init__(self, bootstrap_servers: str, registry_url: str) -> None:
        self._servers, self._registry_url = pinned(bootstrap_servers), pinned(registry_url)

    @property
    def kafka(self) -> dict[str, Any]:
        """For confluent-kafka's Producer, Consumer and AdminClient. It holds the password: don't log it."""
        return librdkafka_settings(self._servers)

    @property
    def registry(self) -> dict[str, Any]:
        """For confluent-kafka's SchemaRegistryClient."""
        return registry_settings(self._registry_url)

    def check(self) -> None:
        """Raises EmberlogError if either server refuses TLS or the login, which those clients would go on retrying.

        A server that is down passes.
        """
        from emberlog_registry.client import RegistryClient

        check_access(self._servers)
        with RegistryClient(self._registry_url, patience=0) as registry:
            registry.check_access()


def client_config(bootstrap_servers: str | None = None, registry_url: str | None = None) -> ClientConfig:
    """With the security of the file that EMBERLOG_CLIENT_CONFIG names.

    An address that is not given comes from the environment, then from that file, and is otherwise `emberlog up`'s.
    """
    file, variable = client_file(), os.environ.get
    return ClientConfig(
        bootstrap_servers or variable(defaults.BROKER_VARIABLE) or file.bootstrap_servers or defaults.BROKER,
        registry_url or variable(defaults.REGISTRY_VARIABLE) or file.registry_url or defaults.REGISTRY,
    )
