"""Publishes a query's progress as a consumer group's offsets, for tools that show lag. Nothing reads them back.

A reader hears that a batch is done only when the next one starts, so a listener on the driver publishes too.
"""

import json
import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from emberlog_common.errors import EmberlogError
from emberlog_common.kafka.client.cluster import ClientSettings, Cluster
from emberlog_common.kafka.client.config import Credentials, client_file, credentials_for, pinned
from emberlog_common.kafka.client.errors import AccessError
from emberlog_common.kafka.client.groups import commit_offsets
from emberlog_common.kafka.client.security import Security
from emberlog_connectors.credentials import FILE_OPTION
from emberlog_connectors.source.progress import Progress
from emberlog_connectors.spark.listening import JsonListener

_logger = logging.getLogger("emberlog.lag")

# Set for readers when the driver has the listener. A reader is a batch behind, and would set the group back.
LISTENER_VARIABLE = "EMBERLOG_LAG_LISTENER"

_TIMEOUT = 3.0
_refusals: set[tuple[str, str]] = set()  # each batch would repeat them


def group_of(id: str, servers: str) -> dict[str, str] | None:
    """What a stored offset tells the listener. None if that would take a secret: the reader publishes then."""
    credentials = credentials_for(servers)
    if credentials.file:
        return {"id": id, "servers": str(servers), FILE_OPTION: credentials.file}
    return {"id": id, "servers": str(servers)} if credentials.broker == Security() else None


def publish(position: Mapping[str, Any]) -> None:
    """`position` is a stored offset."""
    if group := position.get("group"):
        with _only_logged(group["id"]):
            credentials = client_file(group[FILE_OPTION]).credentials if FILE_OPTION in group else Credentials()
            publish_to(group["id"], pinned(group["servers"], credentials), position)


def publish_to(group: str, servers: str, position: Mapping[str, Any]) -> None:
    settings = ClientSettings(servers, "emberlog-spark", request_timeout=_TIMEOUT, patience=_TIMEOUT)
    with _only_logged(group), Cluster(settings) as cluster:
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
