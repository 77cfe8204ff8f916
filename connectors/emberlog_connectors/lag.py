"""Publishes a query's progress as a consumer group's offsets, for tools that show lag. Nothing reads them back.

A listener on the driver publishes as each batch ends. Without one, the reader does so as it plans the next batch.
"""

import json
import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from emberlog_common.errors import EmberlogError
from emberlog_common.kafka.client.cluster import Cluster
from emberlog_common.kafka.client.errors import AccessError
from emberlog_common.kafka.client.security import Security
from emberlog_common.kafka.client.writing import commit_offsets
from emberlog_common.kafka.connection import Connection, Credentials, client_file
from emberlog_connectors.credentials import FILE_OPTION
from emberlog_connectors.source.progress import Progress
from emberlog_connectors.spark_internals.listening import JsonListener

_logger = logging.getLogger("emberlog.lag")

# Set for readers when the driver has the listener.
LISTENER_VARIABLE = "EMBERLOG_LAG_LISTENER"

_TIMEOUT = 3.0
_refusals: set[tuple[str, str]] = set()  # each batch would repeat them


def group_of(id: str, connection: Connection) -> dict[str, str] | None:
    """What a stored offset tells the listener. None if that would take a secret: the reader publishes then."""
    servers, credentials = connection.bootstrap_servers, connection.credentials
    if credentials.file:
        return {"id": id, "servers": servers, FILE_OPTION: credentials.file}
    return {"id": id, "servers": servers} if credentials.broker == Security() else None


def publish(position: Mapping[str, Any]) -> None:
    """`position` is a stored offset."""
    if group := position.get("group"):
        with _only_logged(group["id"]):
            credentials = client_file(group[FILE_OPTION]).credentials if FILE_OPTION in group else Credentials()
            publish_to(group["id"], Connection(group["servers"], credentials=credentials), position)


def publish_to(group: str, connection: Connection, position: Mapping[str, Any]) -> None:
    quick = replace(connection, client_id="emberlog-spark", request_timeout=_TIMEOUT, patience=_TIMEOUT)
    with _only_logged(group), Cluster(quick) as cluster:
        commit_offsets(cluster, group, Progress.from_json(position).offsets)


@contextmanager
def _only_logged(group: str) -> Iterator[None]:
    """The checkpoint, not the group, is the truth."""
    try:
        yield
    except EmberlogError as failure:
        if (group, str(failure)) not in _refusals:
            _logger.warning("progress was not published to the group %s: %s", group, failure)
        if isinstance(failure, AccessError):
            _refusals.add((group, str(failure)))


def publish_progress(progress_json: str) -> None:
    for source in json.loads(progress_json)["sources"]:
        position = source.get("endOffset")
        if isinstance(position, dict) and "topicIds" in position:
            publish(position)


class LagListener(JsonListener):
    def on_progress(self, progress_json: str) -> None:
        publish_progress(progress_json)
