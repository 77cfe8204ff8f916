"""What is mirrored, from where to where."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple

from emberlog_common.errors import EmberlogError
from emberlog_common.kafka.client.broker_socket import HOW_TO_SET
from emberlog_common.kafka.client.cluster import Cluster
from emberlog_common.kafka.client.errors import AccessError
from emberlog_common.kafka.connection import Connection
from emberlog_common.kafka.protocol.extensions import MIRROR_APPEND

SOURCE, TARGET = 0, 1  # their places in `Sides`


class MirrorError(EmberlogError):
    pass


class Sides(NamedTuple):
    """Clients of both clusters, for one thread."""

    source: Cluster
    target: Cluster

    def close(self) -> None:
        self.source.close()
        self.target.close()


@dataclass(frozen=True)
class Route:
    """No topics means all of them, and so does no groups. Schemas are copied if the source has a registry's URL."""

    source: Connection
    target: Connection
    topics: Sequence[str] = ()
    groups: Sequence[str] = ()

    def sides(self, *, known_to_exist: bool = False) -> Sides:
        return Sides(*(Cluster(side, known_to_exist=known_to_exist) for side in (self.source, self.target)))


def check_sides(sides: Sides) -> str:
    """Refuses clusters that can't be mirrored, before anything is created. Returns the source's cluster id."""
    source, target = sides

    def target_id() -> str:
        found = target.metadata([])
        for broker in found.brokers:
            if not target.broker(broker.node_id).supports(MIRROR_APPEND):
                raise MirrorError(
                    f"the broker at {broker.host}:{broker.port} can't hold a mirror: "
                    "it is not Emberlog's, or is of an older version"
                )
        return str(found.cluster_id)

    with reaching_source():
        source_id = str(source.retrying(lambda: source.metadata([])).cluster_id)
    if source_id == target.retrying(target_id):
        raise MirrorError(f"{source.connection.bootstrap_servers} is the cluster that it would be copied to")
    return source_id


@contextmanager
def reaching_source() -> Iterator[None]:
    """The source's security settings are in a file of their own, so the usual advice would mislead."""
    try:
        yield
    except AccessError as refusal:
        raise AccessError(str(refusal).replace(HOW_TO_SET, "in the file that --from-config names")) from None
