"""A stream's position, as Spark stores it in the checkpoint.

    {"version": 1, "offsets": {"orders": {"0": 23}}, "topicIds": {"orders": "..."}, "from": {"orders": {"0": 5}}}

A micro-batch runs from the previous position to its own. `from` lists the partitions that start elsewhere: new ones,
and those that lost data. Spark never stores the initial position, so the first batch lists them all, and a replay
reads what the first run read.
"""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any
from uuid import UUID

from emberlog_common.errors import StateError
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
            raise _foreign(stored)
        if version != FORMAT_VERSION:
            raise StateError(f"the checkpoint's offsets have format {version}, and this Emberlog reads 1: upgrade")
        ids = {topic: UUID(id) if id else None for topic, id in stored.get("topicIds", {}).items()}
        return cls(_flatten(stored.get("offsets", {})), ids, _flatten(stored.get("from", {})))

    def to_json(self) -> dict[str, Any]:
        ids = {topic: id and str(id) for topic, id in sorted(self.topic_ids.items())}
        stored = {"version": FORMAT_VERSION, "offsets": _nest(self.offsets), "topicIds": ids}
        return {**stored, "from": _nest(self.jumps)} if self.jumps else stored

    def ranges_since(self, previous: "Progress") -> list[OffsetRange]:
        starts = {**previous.offsets, **self.jumps}
        if unknown := self.offsets.keys() - starts.keys():
            raise StateError(f"nothing says where a batch of {min(unknown)} starts: the batches before it are lost")
        return [OffsetRange(each, self.topic_ids[each.topic], starts[each], end) for each, end in self.offsets.items()]


def ranges_between(start: Mapping[str, Any], end: Mapping[str, Any]) -> list[OffsetRange]:
    """Takes stored positions. If they are another source's, the advice must name the start: the batch is not done."""
    previous = Progress.from_json(start)
    if start == INITIAL and _is_kafkas(end):
        raise StateError(
            "this checkpoint is of Spark's Kafka connector, which never finished a batch: give the query a new "
            "checkpoint, and set startingOffsets to the last line of the file sources/0/0 in the old one"
        )
    return Progress.from_json(end).ranges_since(previous)


def offsets_text(offsets: Offsets) -> str:
    """Spells offsets as the option startingOffsets takes them."""
    return json.dumps(_nest(offsets), separators=(",", ":"))


def _foreign(stored: Mapping[str, Any]) -> StateError:
    if _is_kafkas(stored):
        return StateError(
            "this checkpoint is of Spark's Kafka connector: to go on where that stopped, give the query a new "
            f"checkpoint, and set startingOffsets to {offsets_text(_flatten(stored))}"
        )
    return StateError(
        "this checkpoint was written by another source: give the query a new one, and set startingOffsets, "
        "because by default a stream skips all that is in the log already"
    )


def _is_kafkas(stored: Mapping[str, Any]) -> bool:
    return bool(stored) and all(
        isinstance(offsets, dict) and all(index.isdecimal() and type(at) is int for index, at in offsets.items())
        for offsets in stored.values()
    )


def _nest(offsets: Offsets) -> dict[str, dict[str, int]]:
    nested: dict[str, dict[str, int]] = {}
    for (topic, partition), offset in sorted(offsets.items()):
        nested.setdefault(topic, {})[str(partition)] = offset
    return nested


def _flatten(nested: Mapping[str, Mapping[str, int]]) -> Offsets:
    return {TopicPartition(topic, int(index)): at for topic, some in nested.items() for index, at in some.items()}
