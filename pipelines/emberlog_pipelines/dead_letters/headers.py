"""Finds the headers of dead letters' records. A letter does not hold them, so they come from the log."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress

from emberlog_common.kafka.client.cluster import Cluster, TopicPartition
from emberlog_common.kafka.client.errors import AccessError
from emberlog_common.kafka.client.reading import offset_ranges
from emberlog_common.kafka.ranges import OffsetsDeletedError, RangeReader
from emberlog_common.kafka.records.record import Record
from emberlog_connectors.framed.frames import HEADERS, with_frame
from emberlog_pipelines.dead_letters.letters import Letter, LetterId
from emberlog_pipelines.stages.messages import REDRIVE_HEADER

HeaderList = list[tuple[str, bytes | None]]

_LONGEST_GAP = 5000  # offsets that are read and passed over, rather than starting a new read


def headers_of(cluster: Cluster, letters: Iterable[Letter]) -> dict[LetterId, HeaderList]:
    """Leaves out a letter whose record is gone, or is in a topic that we may write and not read."""
    places = defaultdict[TopicPartition, dict[int, list[Letter]]](dict)
    for letter in letters:
        places[TopicPartition(letter.topic, letter.partition)].setdefault(letter.offset, []).append(letter)
    found = {}
    for partition, by_offset in places.items():
        with suppress(AccessError):
            for record in _records(cluster, partition, sorted(by_offset)):
                for letter in by_offset.get(record.offset, ()):
                    # A later topic of the same name has another record at that offset.
                    keys = (record.key, with_frame("key", record.key, record.headers))
                    if record.timestamp == letter.timestamp_ms and letter.key in keys:
                        found[letter.id] = _kept(record, letter)
    return found


def _records(cluster: Cluster, partition: TopicPartition, offsets: list[int]) -> Iterator[Record]:
    topic = cluster.retrying(lambda: cluster.topics([partition.topic])).get(partition.topic)
    if topic is None or partition.partition not in topic.leaders:
        return
    present, spans = offset_ranges(cluster, [partition])[partition], list[range]()
    for offset in filter(present.__contains__, offsets):
        start = spans.pop().start if spans and offset - spans[-1].stop < _LONGEST_GAP else offset
        spans.append(range(start, offset + 1))
    for span in spans:
        with suppress(OffsetsDeletedError):
            yield from RangeReader.of(cluster, partition).records(span)


def _kept(record: Record, letter: Letter) -> HeaderList:
    """A schema's header goes if the letter has it in front of the key or value, and so does an earlier redrive's."""
    moved = [name for part, name in HEADERS.items() if getattr(record, part) != getattr(letter, part)]
    return [(name, value) for name, value in record.headers if name not in (REDRIVE_HEADER, *moved)]
