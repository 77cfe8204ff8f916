"""What `emberlog user` and `emberlog acl` share: one call to any broker."""

from collections.abc import Iterable, Mapping
from typing import Any

from emberlog.cli.output import printable
from emberlog_common.errors import EmberlogError
from emberlog_common.kafka.client.cluster import Cluster
from emberlog_common.kafka.client.errors import raise_on_error
from emberlog_common.kafka.connection import Connection
from emberlog_common.kafka.protocol.api import kafka_api
from emberlog_common.kafka.protocol.codec import Message


def call(connection: Connection, api: str, version: int, request: Mapping[str, Any]) -> Message:
    with Cluster(connection) as cluster:
        return cluster.retrying(lambda: cluster.any_broker().call(kafka_api(api), version, request))


def check(action: str, results: Iterable[Message]) -> None:
    for result in results:
        if result.error_code and result.error_message:
            raise EmberlogError(f"can't {action}: {printable(result.error_message)}")
        raise_on_error(result.error_code, f"can't {action}")
