"""Decides where a stream's next micro-batch starts and ends."""

import time
from collections import defaultdict
from collections.abc import Iterable, Mapping

from emberlog_common.kafka.client.cluster import TopicPartition
from emberlog_common.kafka.client.reading import EARLIEST, LATEST
from emberlog_connectors.source import loss
from emberlog_connectors.source.logs import Logs, TopicInfo
from emberlog_connectors.source.options import SourceOptions
from emberlog_connectors.source.progress import Offsets, Progress, offsets_text
from emberlog_connectors.source.subscription import partitions_of


class Planner:
    """`precedence` ranks some topics above the rest, which have rank 0.

    A batch with a record in it also has, or comes after, every record of a higher rank that was written before. For
    that, higher ranks are sampled later and read first. The limit holds for each rank by itself.
    """

    def __init__(self, options: SourceOptions, logs: Logs, precedence: Mapping[str, int] | None = None) -> None:
        self._options, self._logs, self._precedence = options, logs, precedence or {}
        # A sample that lower ranks still wait for. It is kept, or a busy topic above them would starve them.
        self._held: Progress | None = None
        self._reported_gone: set[str] = set()
        self._ceiling: Progress | None = None
        self.available: Progress | None = None

    def starting_point(self) -> Progress:
        topics = self._options.subscription.find(self._logs)
        self._options.subscription.require(topics, self._logs)
        offsets = self._options.stream_start().resolve(self._logs, partitions_of(topics))
        return Progress(offsets, {name: topic.id for name, topic in topics.items()})

    def stop_at_present_end(self) -> None:
        self._ceiling = self._sample(self._options.subscription.find(self._logs))

    def advance(self, previous: Progress, limit: int | None) -> Progress:
        """A topic that is out of sight keeps its offsets, so it goes on from them if it comes back."""
        available = self.available = self._ceiling or self._held or self._sample(self._find_topics(previous))
        known = self._without_recreated_topics(previous, available)
        starts = self._starts(known, available.offsets)
        ends = {each: max(start, available.offsets[each]) for each, start in starts.items()}
        self._held = None
        for ranked in reversed(self._by_rank(starts)) if limit is not None else ():
            some = {each: starts[each] for each in ranked}
            cut = some if self._held else _share(limit or 0, some, ends)
            ends.update(cut)
            if cut and ranked[0].topic in self._precedence:
                self._held = available
        jumps = {each: start for each, start in starts.items() if known.get(each) != start}
        return Progress({**known, **ends}, {**previous.topic_ids, **available.topic_ids}, jumps)

    def _sample(self, topics: dict[str, TopicInfo]) -> Progress:
        ends: Offsets = {}
        for ranked in self._by_rank(partitions_of(topics)):
            ends |= self._logs.offsets(dict.fromkeys(ranked, LATEST))
        return Progress(ends, {name: topic.id for name, topic in topics.items()})

    def _by_rank(self, partitions: Iterable[TopicPartition]) -> list[list[TopicPartition]]:
        """Groups the partitions, with the lowest rank first."""
        ranks = defaultdict(list)
        for each in partitions:
            ranks[self._precedence.get(each.topic, 0)].append(each)
        return [ranks[rank] for rank in sorted(ranks)]

    def _find_topics(self, previous: Progress) -> dict[str, TopicInfo]:
        expected = set(filter(self._options.subscription.covers, previous.topic_ids)) - self._reported_gone
        topics = self._options.subscription.find(self._logs)
        for _ in range(self._options.offset_retries):
            if expected <= topics.keys():
                break
            time.sleep(self._options.offset_retry_interval)
            topics = self._options.subscription.find(self._logs)
        return topics

    def _without_recreated_topics(self, previous: Progress, available: Progress) -> Offsets:
        recreated = set()
        for name, id in previous.topic_ids.items():
            if name in available.topic_ids:
                self._reported_gone.discard(name)
                if available.topic_ids[name] != id:
                    self._report(f"the topic {name} was deleted and created again, {_read_up_to(previous, name)}")
                    recreated.add(name)
            elif self._options.subscription.covers(name) and name not in self._reported_gone:
                self._report(f"the topic {name} was deleted, {_read_up_to(previous, name)}")
                self._reported_gone.add(name)
        return {each: offset for each, offset in previous.offsets.items() if each.topic not in recreated}

    def _starts(self, known: Offsets, ends: Offsets) -> Offsets:
        moving = [each for each, end in ends.items() if known.get(each) != end]
        earliest = self._logs.offsets(dict.fromkeys(moving, EARLIEST))
        starts = {each: known[each] if each in known else earliest[each] for each in ends}
        for each in moving:
            if starts[each] < earliest[each]:
                self._report(loss.deleted(each, starts[each], earliest[each]))
                starts[each] = earliest[each]
            elif starts[each] > ends[each]:
                starts[each] = self._within_log(each, starts[each])
        return starts

    def _within_log(self, partition: TopicPartition, offset: int) -> int:
        """An offset may be past the committed end and still in the log, behind an open transaction."""
        for attempt in range(self._options.offset_retries + 1):
            time.sleep(self._options.offset_retry_interval if attempt else 0)
            end = self._logs.offsets({partition: LATEST}, uncommitted=True)[partition]
            if end >= offset:
                return offset
        self._report(loss.beyond_end(partition, offset, end))
        return end

    def _report(self, what: str) -> None:
        loss.report_loss(what, self._options.fail_on_data_loss, self._options.loss_advice)


def _read_up_to(progress: Progress, topic: str) -> str:
    offsets = {each: offset for each, offset in progress.offsets.items() if each.topic == topic}
    return f"when it had been read up to the offsets {offsets_text(offsets)}"


def _share(limit: int, starts: Offsets, ends: Offsets) -> Offsets:
    """Shares the limit out in proportion to the partitions' backlogs, and at least one each, so that none starves."""
    total = sum(ends[each] - start for each, start in starts.items())
    if total <= limit:
        return {}
    shares = {each: limit * (ends[each] - start) // total for each, start in starts.items()}
    return {each: min(starts[each] + max(share, 1), ends[each]) for each, share in shares.items()}
