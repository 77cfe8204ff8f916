"""Where a query starts or ends: the starting and ending options, and the offsets that they come to."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from emberlog_common.kafka.client.cluster import TopicPartition
from emberlog_common.kafka.client.reading import EARLIEST, LATEST
from emberlog_connectors.errors import OptionError
from emberlog_connectors.options import Options
from emberlog_connectors.source.logs import Logs

_NO_MATCH = -1


@dataclass(frozen=True)
class Bound:
    """`value` is for all partitions or for each: an offset, EARLIEST, LATEST, or with `by_time` a time."""

    option: str
    value: int | Mapping[TopicPartition, int]
    by_time: bool = False
    must_match: bool = False

    @classmethod
    def parse(cls, options: Options, side: str, must_match: bool = False) -> "Bound | None":
        """`side` is "starting" or "ending". A timestamp goes before timestamps, and those before offsets."""
        one_time, times, offsets = f"{side}Timestamp", f"{side}OffsetsByTimestamp", f"{side}Offsets"
        timestamp, timestamps, text = options.number(one_time, least=0), options.text(times), options.text(offsets)
        if timestamp is not None:
            return cls(one_time, timestamp, by_time=True, must_match=must_match)
        if timestamps is not None:
            return cls(times, _parse_table(times, timestamps, least=0), by_time=True, must_match=must_match)
        if text is None:
            return None
        word = {"earliest": EARLIEST, "latest": LATEST}.get(text.strip().lower())
        return cls(offsets, _parse_table(offsets, text, least=EARLIEST) if word is None else word)

    def mentions(self, marker: int) -> bool:
        return self.value == marker if isinstance(self.value, int) else marker in self.value.values()

    def is_exact(self, partition: TopicPartition) -> bool:
        """Tells whether the user gave this partition's offset as a number."""
        return not self.by_time and not isinstance(self.value, int) and self.value[partition] >= 0

    def is_open(self, partition: TopicPartition) -> bool:
        """Tells whether the bound is this partition's earliest or latest offset, which moves."""
        return not self.by_time and not self.is_exact(partition)

    def resolve(self, logs: Logs, partitions: Sequence[TopicPartition]) -> dict[TopicPartition, int]:
        wanted = self._for_each(partitions)
        offsets = {**wanted, **logs.offsets({each: at for each, at in wanted.items() if self.by_time or at < 0})}
        unmatched = [each for each, offset in offsets.items() if offset == _NO_MATCH]
        if unmatched and self.must_match:
            raise OptionError(
                f"{unmatched[0]} has no record at or after {self.option}; "
                "set startingOffsetsByTimestampStrategy to latest to start at its end"
            )
        return {**offsets, **logs.offsets(dict.fromkeys(unmatched, LATEST))}

    def _for_each(self, partitions: Sequence[TopicPartition]) -> Mapping[TopicPartition, int]:
        if isinstance(self.value, int):
            return dict.fromkeys(partitions, self.value)
        if left_out := sorted(set(partitions) - set(self.value)):
            raise OptionError(f"{self.option} must list every partition that is read, and lacks {left_out[0]}")
        if unread := sorted(set(self.value) - set(partitions)):
            raise OptionError(f"{self.option} lists {unread[0]}, which the query does not read")
        return self.value


def _parse_table(option: str, text: str, least: int) -> dict[TopicPartition, int]:
    try:
        table = {
            TopicPartition(topic, int(index)): value
            for topic, partitions in json.loads(text).items()
            for index, value in partitions.items()
        }
    except (ValueError, AttributeError):
        table = {}
    if not table or not all(type(value) is int and least <= value < 2**63 for value in table.values()):
        words = "" if least == 0 else "earliest, latest or "
        raise OptionError(f'{option} must be {words}JSON such as {{"orders":{{"0":23}}}}, not {text!r}')
    return table
