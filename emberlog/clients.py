"""`emberlog.client_config`: the settings with which a program's own clients reach the cluster and the registry."""

from typing import Any

from emberlog_common.kafka.client.cluster import check_access
from emberlog_common.kafka.confluent import kafka_settings, registry_settings
from emberlog_common.kafka.connection import Connection


class ClientConfig:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    @property
    def kafka(self) -> dict[str, Any]:
        """For confluent-kafka's Producer, Consumer and AdminClient. It holds the password: don't log it."""
        return kafka_settings(self._connection)

    @property
    def registry(self) -> dict[str, Any]:
        """For confluent-kafka's SchemaRegistryClient."""
        return registry_settings(self._connection)

    def check(self) -> None:
        """Raises EmberlogError if either server refuses TLS or the login, which those clients would go on retrying.

        A server that is down passes.
        """
        from emberlog_registry.client import RegistryClient

        check_access(self._connection)
        with RegistryClient(self._connection, patience=0) as registry:
            registry.check_access()


def client_config(bootstrap_servers: str | None = None, registry_url: str | None = None) -> ClientConfig:
    """Returns settings for confluent-kafka's clients, secured as the file in EMBERLOG_CLIENT_CONFIG says.

    `bootstrap_servers` and `registry_url` default to the environment's, then that file's, then `emberlog up`'s.
    """
    return ClientConfig(Connection.find(bootstrap_servers, registry_url))
