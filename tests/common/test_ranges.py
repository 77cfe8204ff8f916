"""The one range reader gives the same records in each of its forms, and never passes over a gap."""

import pytest

from emberlog_common.kafka.client.cluster import TopicPartition
from emberlog_common.kafka.client.reading import Chunk
from emberlog_common.kafka.ranges import DamagedRangeError, OffsetsDeletedError, RangeReader, ShortLogError
from emberlog_common.kafka.records.record import Record, build_batch

PARTITION = TopicPartition("t", 0)


def stored(*offsets, **options):
    return bytes(build_batch([Record(offset, 0, None, b"value") for offset in offsets], keep_offsets=True, **options))


# Producer 7 aborts at 6 and commits at 8, and compaction has taken 1, 2 and 9 to 19.
LOG = [
    stored(0, 3),
    stored(4, 5, producer_id=7, transactional=True),
    stored(6, producer_id=7, transactional=True, control=True),
    stored(7, producer_id=7, transactional=True),
    stored(8, producer_id=7, transactional=True, control=True),
    stored(20, 21),
]
FORMS = {
    "columns": lambda reader, offsets: [
        offset
        for part in reader.columns(offsets)
        for offset in memoryview(part.offsets).cast("B").cast("q")[: part.row_count]
    ],
    "records": lambda reader, offsets: [record.offset for record in reader.records(offsets)],
    "batches": lambda reader, offsets: [header.base_offset for header, _ in reader.batches(offsets)],
}


def answering(*chunks):
    answers = iter(chunks)
    return RangeReader(PARTITION, lambda _: next(answers), patience=0)


@pytest.mark.parametrize(
    ("offsets", "records", "batches"),
    [
        (range(22), [0, 3, 7, 20, 21], [0, 4, 6, 7, 8, 20]),
        (range(1, 21), [3, 7, 20], [0, 4, 6, 7, 8, 20]),
        (range(15), [0, 3, 7], [0, 4, 6, 7, 8]),
        (range(2), [0], [0]),
        (range(0), [], []),
    ],
)
def test_only_the_ranges_committed_records_come(offsets, records, batches):
    found = {name: read(answering(Chunk(b"".join(LOG), [(7, 4)], 22)), offsets) for name, read in FORMS.items()}
    assert found == {"columns": records, "records": records, "batches": batches}


@pytest.mark.parametrize("read", FORMS.values(), ids=FORMS)
class TestEachForm:
    def test_a_batch_that_an_answer_cuts_is_asked_for_again(self, read):
        reader = answering(Chunk(stored(0) + stored(1)[:-1], [], 2), Chunk(stored(1), [], 2))
        assert read(reader, range(2)) == [0, 1]

    @pytest.mark.parametrize("damaged", range(len(LOG)))
    def test_a_flipped_bit_is_named_in_a_marker_and_in_aborted_data_too(self, read, damaged):
        log = [one[:-2] + bytes([one[-2] ^ 1, one[-1]]) if index == damaged else one for index, one in enumerate(LOG)]
        with pytest.raises(DamagedRangeError, match=r"t-0 can't be read from offset \d+: .* fails its checksum"):
            read(answering(Chunk(b"".join(log), [(7, 4)], 22)), range(22))

    @pytest.mark.parametrize(
        ("second", "error", "message"),
        [
            (None, OffsetsDeletedError, "offset 1 of t-0 is not in the log"),
            (Chunk(b"", [], 1), ShortLogError, "t-0 ends at offset 1, before the expected offset 5"),
            (Chunk(stored(1)[:-1], [], 5), DamagedRangeError, "no whole record batch at offset 1"),
            (Chunk(stored(0), [], 5), DamagedRangeError, "no whole record batch at offset 1"),
        ],
    )
    def test_a_range_that_is_not_all_there_is_an_error(self, read, second, error, message):
        with pytest.raises(error, match=message):
            read(answering(Chunk(stored(0), [], 5), second), range(5))
