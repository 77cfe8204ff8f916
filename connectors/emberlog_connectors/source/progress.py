"""A stream's position, as Spark stores it in the checkpoint.

    {"version": 1, "offsets": {"orders": {"0": 23}}, "topicIds": {"orders": "..."}, "from": {"orders": {"0": 5}}}

A micro-batch runs from the previous position to its own. `from` lists the partitions that start elsewhere: new ones,
and those that lost data. Spark never stores the initial position, so the first batch lists them all, and a replay
reads what the first run read.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any
from uuid import UUID

from emberlog_common.errors import EmberlogError
from emberlog_common.kafka.client.cluster import TopicPartition
from emberlog_connectors.source.tasks import OffsetRange

FORMAT_VERSION = 1
INITIAL = {"version": FORMAT_VERSION}

Offsets = dict[TopicPartition, int]


@dataclass
class Progress:
    offsets: Offsets = field(default_factory=dict)
    topic_ids: dict[str, UUID | None] = field(default_factory=dict)
    jumps: Offsets = field(default_factory=dict)

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> "Progress":
        version = stored.get("version")
        if not isinstance(version, int):
            raise EmberlogError("this checkpoint was written by another source; give the query a new one")
        if version != FORMAT_VERSION:
            raise EmberlogError(f"the checkpoint's offsets have format {version}, and this Emberlog reads 1: upgrade")
        ids = {topic: UUID(id) if id else None for topic, id in stored.get("topicIds", {}).items()}
        return cls(_flatten(stored.get("offsets", {})), ids, _flatten(stored.get("from", {})))

    def to_json(self) -> dict[str, Any]:
        ids = {topic: id and str(id) for topic, id in sorted(self.topic_ids.items())}
        stored = {"version": FORMAT_VERSION, "offsets": _nest(self.offsets), "topicIds": ids}
        return {**stored, "from": _nest(self.jumps)} if self.jumps else stored

    def ranges_since(self, previous: "Progress") -> list[OffsetRange]:
        starts = {**previous.offsets, **self.jumps}
        return [OffsetRange(each, self.topic_ids[each.topic], starts[each], end) for each, end in self.offsets.items()]


def _nest(offsets: Offsets) -> dict[str, dict[str, int]]:
    nested: dict[str, dict[str, int]] = {}
    for (topic, partition), offset in sorted(offsets.items()):
        nested.setdefault(topic, {})[str(partition)] = offset
    return nested


def _flatten(nested: Mapping[str, Mapping[str, int]]) -> Offsets:
    return {TopicPartition(topic, int(index)): at for topic, some in nested.items() for index, at in some.items()}
