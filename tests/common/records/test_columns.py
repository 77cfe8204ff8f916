import random
from array import array

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from kafka.partitioner.default import murmur2 as peer_murmur2

from emberlog_common.kafka.records import batch
from emberlog_common.kafka.records.columns import (
    AbortedTransactions,
    decode_columns,
    encode_batches,
    murmur2,
    partition_keys,
)
from emberlog_common.kafka.records.errors import CorruptBatchError, InvalidRecordError
from emberlog_common.kafka.records.record import Record, build_batch, build_marker
from emberlog_common.kafka.records.validation import BatchRules, validate_produced
from tests.support.batches import (
    binary_column,
    codecs,
    from_columns,
    peer_decode,
    peer_encode,
    record_lists,
    to_columns,
)


def as_log(batches):
    log, offset = bytearray(), 0
    for data in batches:
        batch.stamp(data, 0, base_offset=offset, leader_epoch=0)
        offset = batch.read_header(data).last_offset + 1
        log += data
    return log


def read_all(log, start, end, **options):
    records, view = [], memoryview(log)
    while (columns := decode_columns(view, start, end, **options)).consumed:
        records += from_columns(columns)
        view, start = view[columns.consumed :], columns.next_offset
    return records, columns.next_offset


@given(
    st.lists(st.tuples(record_lists, codecs), max_size=4), st.integers(0, 9), st.integers(0, 30), st.integers(1, 9999)
)
def test_decoding_agrees_with_kafka_python(batches, start, length, max_bytes):
    log = as_log(peer_encode(*arguments) for arguments in batches)
    for options in ({}, {"allocate": pa.allocate_buffer}):
        records, _ = read_all(log, start, start + length, include_headers=True, max_bytes=max_bytes, **options)
        assert records == peer_decode(log)[start : start + length]


@given(record_lists, codecs, st.integers(0, 3), st.integers(200, 20_000), st.randoms(use_true_random=True))
def test_encoding_agrees_with_kafka_python(records, codec, skip, limit, rng):
    sliced = records[skip:]
    rows = rng.sample(range(len(sliced)), rng.randint(0, len(sliced)))
    columns = to_columns(records, skip)
    batches = list(encode_batches(array("q", rows), **columns, compression=codec, max_batch_bytes=limit))
    for data in batches:
        stored, header = validate_produced(data, BatchRules(), 0)
        assert stored is data
        assert header.size <= limit or header.record_count == 1
    assert [record[1:] for record in peer_decode(as_log(batches))] == [sliced[row][1:] for row in rows]


@pytest.mark.parametrize("codec", range(5))
def test_data_that_does_not_compress_stays_under_the_limit(codec):
    rng = random.Random(1)
    values = binary_column(pa.array([rng.randbytes(rng.randrange(2000)) for _ in range(500)]))
    sizes = [len(data) for data in encode_batches(500, values=values, compression=codec, max_batch_bytes=100_000)]
    assert 95_000 < max(sizes) <= 100_000


def test_sequences_run_on_and_missing_columns_are_null():
    producer = {"producer_id": 3, "producer_epoch": 1, "base_sequence": 2**31 - 3, "transactional": True}
    log = as_log(encode_batches(5, max_batch_bytes=batch.HEADER_SIZE + 14, now_ms=77, **producer))
    headers = [header for _, header in batch.iter_headers(log)]
    assert [header.base_sequence for header in headers] == [2**31 - 3, 2**31 - 1, 1]
    assert {(header.producer_id, header.producer_epoch, header.is_transactional) for header in headers} == {
        (3, 1, True)
    }
    assert peer_decode(log) == [Record(offset, 77) for offset in range(5)]


def test_a_null_header_name_is_refused():
    with pytest.raises(InvalidRecordError, match="needs a name"):
        list(encode_batches(1, **to_columns([Record(headers=[(None, b"value")])])))


@pytest.mark.parametrize("row", [-1, 1, 2**40])
def test_a_row_outside_the_column_is_refused(row):
    with pytest.raises(IndexError):
        list(encode_batches(array("q", [row]), values=binary_column(pa.array([b"only"]))))


@pytest.mark.parametrize("max_bytes", [1, 10_000])
def test_markers_and_aborted_data_are_skipped_and_the_offset_advances(max_bytes):
    def write(producer, value):
        return build_batch([Record(value=value)], producer_id=producer, transactional=True)

    def end(producer, committed):
        return build_marker(producer, 0, committed=committed, timestamp=0)

    steps = [write(1, b"lost"), write(2, b"a"), write(1, b"lost"), end(1, False), write(1, b"b"), end(1, True)]
    log = as_log([*steps, end(2, True), write(2, b"lost"), end(2, False)])
    for start, expected in [(0, [b"a", b"b"]), (2, [b"b"]), (5, [])]:
        aborted = AbortedTransactions([(2, 7), (1, 0)])
        records, next_offset = read_all(log, start, 9, aborted=aborted, max_bytes=max_bytes)
        assert ([record.value for record in records], next_offset) == (expected, 9)
    assert len(read_all(log, 0, 9)[0]) == 5


def test_gaps_left_by_compaction():
    log = build_batch([Record(0), Record(3), Record(7)], keep_offsets=True) + build_batch([Record()], base_offset=20)
    records, next_offset = read_all(log, 0, 15)
    assert ([record.offset for record in records], next_offset) == ([0, 3, 7], 15)


def test_output_is_bounded_and_a_partial_batch_is_left():
    log = as_log(build_batch([Record(value=bytes(1000))], compression=4) for _ in range(9))
    assert decode_columns(log, 0, 9, max_bytes=2500).row_count == 3
    cut = decode_columns(log[:-1], 0, 9)
    assert (cut.row_count, cut.consumed, cut.next_offset) == (8, len(log) // 9 * 8, 8)


def test_append_time_replaces_every_timestamp():
    data = build_batch([Record(timestamp=1), Record(timestamp=2)])
    batch.stamp(data, 0, base_offset=0, leader_epoch=0, append_time=50)
    columns = decode_columns(data, 0, 2)
    assert (list(columns.timestamps.cast("q")), list(columns.timestamp_types.cast("i"))) == ([50_000] * 2, [1, 1])


def test_a_header_name_that_is_not_utf8_is_mended():
    data = build_batch([Record(headers=[("name", b"")])])
    data = batch.assemble(batch.read_header(data), data[batch.HEADER_SIZE :].replace(b"name", b"n\xff\xffe"))
    assert from_columns(decode_columns(data, 0, 1, include_headers=True))[0].headers == (("n\ufffd\ufffde", b""),)


def test_a_flipped_bit_is_caught():
    data = build_batch([Record(value=b"value")], base_offset=4)
    data[-2] ^= 1
    with pytest.raises(CorruptBatchError, match="offset 4"):
        decode_columns(data, 0, 9)


@given(st.binary(max_size=40))
def test_murmur2_agrees_with_kafka_python(key):
    assert murmur2(key) == peer_murmur2(key)


def test_keys_go_where_java_sends_them():
    keys = pa.array([b"sliced off", b"fd7af248-ce5c-46a5-93d7-1c0c9005b99d", None, b""])[1:]
    assert list(array("i", partition_keys(binary_column(keys), 3, 32))) == [26, -1, peer_murmur2(b"") % 32]
