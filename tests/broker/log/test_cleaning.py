from hypothesis import given
from hypothesis import strategies as st

from emberlog_broker.log.cleanup.cleaning import OffsetMap, empty_batch, filter_batch, with_delete_horizon
from emberlog_common.kafka.records import batch
from emberlog_common.kafka.records.record import Marker, Record, build_batch, build_marker, iter_records, read_marker
from tests.support.batches import codecs, peer_decode, record_lists

HORIZON = 2**41
PRODUCER = {"producer_id": 5, "producer_epoch": 2, "base_sequence": 40, "transactional": True}


def clean(data, map_end=2**62, drop_tombstones=False, horizon=HORIZON):
    header, offset_map = batch.read_header(data), OffsetMap(10_000)
    assert offset_map.put_batch(data, 0, header, 0) is None
    return filter_batch(
        data, 0, header, offset_map, map_end=map_end, drop_tombstones=drop_tombstones, delete_horizon=horizon
    )


@given(record_lists, codecs, st.integers(0, 14), st.booleans())
def test_filtering_keeps_each_keys_last_record_and_the_producer(records, codec, map_end, drop_tombstones):
    records = [record._replace(key=record.key and bytes([record.key[0] % 3])) for record in records]
    latest = {record.key: record for record in records if record.key is not None}
    expected = [
        record
        for record in records
        if record.offset >= map_end
        or (latest.get(record.key) is record and not (drop_tombstones and record.value is None))
    ]
    data = build_batch(records, compression=codec, **PRODUCER)
    cleaned = clean(data, map_end, drop_tombstones)
    if not expected:
        assert cleaned is None
        return
    assert peer_decode(cleaned) == expected
    before, after = batch.read_header(data), batch.read_header(cleaned)
    for name in ("base_offset", "last_offset", "last_sequence", "producer_epoch", "is_transactional", "compression"):
        assert getattr(after, name) == getattr(before, name)
    assert after.max_timestamp == max(record.timestamp for record in expected)
    stamped = map_end >= len(records) and any(record.value is None for record in expected)
    assert after.delete_horizon == (HORIZON if stamped else None)


def test_the_worked_example():
    keys = zip([13, 17, *range(19, 29)], "152784111982", strict=True)
    data = build_batch([Record(offset, 0, key.encode(), b"") for offset, key in keys], keep_offsets=True)
    assert [record.offset for record in iter_records(clean(data))] == [17, 20, 22, 25, 26, 27, 28]


def test_a_horizon_is_stamped_once():
    first = clean(build_batch([Record(0, 5, b"key", None)]))
    assert clean(first, horizon=HORIZON + 1) == first


def test_a_marker_takes_a_horizon_and_can_be_emptied():
    marker = build_marker(1, 2, committed=True, coordinator_epoch=3, timestamp=4)
    stamped = with_delete_horizon(marker, 0, batch.read_header(marker), HORIZON)
    header = batch.read_header(stamped)
    assert (header.delete_horizon, header.max_timestamp, read_marker(stamped, 0, header)) == (
        HORIZON,
        4,
        Marker(True, 3),
    )
    emptied = empty_batch(header)
    header = batch.read_header(emptied)
    assert (header.size, header.producer_epoch, header.is_control) == (batch.HEADER_SIZE, 2, True)
    assert read_marker(emptied, 0, header) is None


def test_the_map_grows_to_its_bound_and_says_where_it_stopped():
    data = build_batch(Record(key=b"%d" % number) for number in range(40_000))
    offset_map = OffsetMap(1_000_000)
    stopped = offset_map.put_batch(data, 0, batch.read_header(data), 10)
    assert 33_000 < len(offset_map) == stopped - 10 < 1_000_000 // 24
    expected = [None] * 10 + list(range(10, stopped)) + [None] * (40_000 - stopped)
    assert [offset_map.get(b"%d" % number) for number in range(40_000)] == expected

    known = build_batch([Record(key=b"10")], base_offset=50_000)
    assert offset_map.put_batch(known, 0, batch.read_header(known), 0) is None
    assert offset_map.get(b"10") == 50_000


def test_keys_that_differ_only_in_length_stay_apart():
    data = build_batch(Record(key=bytes(size), value=b"") for size in range(300))
    assert clean(data) == data
