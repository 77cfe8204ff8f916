"""Which partitions a query reads."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass

from emberlog_common.kafka.client.cluster import TopicPartition
from emberlog_connectors.errors import OptionError
from emberlog_connectors.source.logs import Logs, TopicInfo


@dataclass(frozen=True)
class Subscription:
    names: tuple[str, ...] = ()
    pattern: re.Pattern[str] | None = None
    assigned: frozenset[TopicPartition] | None = None

    @classmethod
    def parse(cls, assign: str | None, subscribe: str | None, pattern: str | None) -> "Subscription":
        if [assign, subscribe, pattern].count(None) != 2:
            raise OptionError("set exactly one of subscribe, subscribePattern and assign")
        if assign is not None:
            assigned = _parse_assignment(assign)
            return cls(tuple(sorted({topic for topic, _ in assigned})), assigned=assigned)
        if subscribe is not None:
            names = tuple(dict.fromkeys(name.strip() for name in subscribe.split(",") if name.strip()))
            if not names:
                raise OptionError("subscribe names no topic")
            return cls(names)
        try:
            return cls(pattern=re.compile((pattern or "").strip()))
        except re.error as cause:
            raise OptionError(f"subscribePattern is not a regular expression: {cause}") from None

    def covers(self, topic: str) -> bool:
        return bool(self.pattern.fullmatch(topic)) if self.pattern else topic in self.names

    def find(self, logs: Logs) -> dict[str, TopicInfo]:
        """Returns the topics that exist now, each with the partitions to read."""
        if self.pattern:
            return {
                name: topic for name, topic in logs.topics(None).items() if self.covers(name) and not topic.internal
            }
        return {
            name: topic._replace(partitions=tuple(index for index in topic.partitions if self._wants(name, index)))
            for name, topic in logs.topics(self.names).items()
        }

    def require(self, found: Mapping[str, TopicInfo], logs: Logs) -> None:
        missing = [f"topic {name}" for name in self.names if name not in found]
        missing += [f"partition {each}" for each in sorted(self.assigned or ()) if each not in partitions_of(found)]
        if missing:
            raise OptionError(f"the {missing[0]} does not exist in {logs}")

    def _wants(self, topic: str, partition: int) -> bool:
        return self.assigned is None or (topic, partition) in self.assigned


def partitions_of(topics: Mapping[str, TopicInfo]) -> list[TopicPartition]:
    return sorted(TopicPartition(name, index) for name, topic in topics.items() for index in topic.partitions)


def _parse_assignment(text: str) -> frozenset[TopicPartition]:
    try:
        assigned = frozenset(TopicPartition(topic, index) for topic, some in json.loads(text).items() for index in some)
    except (ValueError, TypeError, AttributeError):
        assigned = frozenset()
    if not assigned or not all(type(index) is int and index >= 0 for _, index in assigned):
        raise OptionError(f'assign must be JSON such as {{"orders":[0,1]}}, not {text!r}')
    return assigned
