import random

import cramjam
import pytest
import snappy
from hypothesis import given
from kafka import codec as peer_codec

from emberlog_broker.log.partition.reader import find_timestamp
from emberlog_common.kafka.records import batch
from emberlog_common.kafka.records.compression import Compression, compress, decompress
from emberlog_common.kafka.records.errors import CorruptBatchError, RecordTooLargeError, UnsupportedCompressionError
from emberlog_common.kafka.records.record import Marker, Record, build_batch, build_marker, iter_records, read_marker
from tests.support.batches import codecs, peer_decode, peer_encode, record_lists
from tests.support.fuzzing import FUZZ_FACTOR

COMPRESSED = list(Compression)[1:]


@given(record_lists, codecs)
def test_we_read_what_kafka_python_writes(records, codec):
    assert list(iter_records(peer_encode(records, codec))) == records


@given(record_lists, codecs)
def test_kafka_python_reads_what_we_write(records, codec):
    assert peer_decode(build_batch(records, compression=codec)) == records


@given(record_lists)
def test_uncompressed_bytes_equal_kafka_pythons(records):
    assert build_batch(records, leader_epoch=0) == peer_encode(records)


def test_iter_headers_stops_at_a_partial_batch():
    one = build_batch([Record(value=b"value")])
    for cut in range(2 * len(one) + 1):
        positions = [position for position, _ in batch.iter_headers((one * 2)[:cut])]
        assert positions == [0, len(one)][: cut // len(one)]


def test_stamping_sets_offsets_and_the_append_time():
    one = build_batch([Record(timestamp=5), Record(timestamp=6)])
    data = one * 2
    batch.stamp(data, 0, base_offset=10, leader_epoch=3)
    batch.stamp(data, len(one), base_offset=12, leader_epoch=3, append_time=99)
    assert [record[:2] for record in peer_decode(data)] == [(10, 5), (11, 6), (12, 99), (13, 99)]
    assert list(iter_records(data)) == peer_decode(data)
    assert [header.partition_leader_epoch for _, header in batch.iter_headers(data)] == [3, 3]


@pytest.mark.parametrize(("first", "last"), [(-1, -1), (0, 2), (2**31 - 3, 2**31 - 1), (2**31 - 2, 0)])
def test_sequence_numbers_wrap(first, last):
    assert batch.read_header(build_batch([Record()] * 3, base_sequence=first)).last_sequence == last


@pytest.mark.parametrize("committed", [False, True])
def test_a_marker_has_kafkas_layout_and_is_no_data(committed):
    data = build_marker(7, 2, committed=committed, coordinator_epoch=9, timestamp=1)
    header = batch.read_header(data)
    assert (header.attributes, header.producer_id, header.producer_epoch, header.base_sequence) == (0x30, 7, 2, -1)
    assert data[batch.HEADER_SIZE :].hex() == f"20000000080000000{committed:d}0c00000000000900"
    assert read_marker(data, 0, header) == Marker(committed, 9)
    assert list(iter_records(data)) == []


@pytest.mark.parametrize(
    ("timestamp", "min_offset", "found"),
    [(2, 0, (0, 2)), (3, 0, (1, 6)), (4, 2, (2, 4)), (6, 0, (1, 6)), (7, 0, (3, 8)), (9, 0, None), (0, 4, None)],
)
def test_search_by_time(timestamp, min_offset, found):
    data = build_batch([Record(timestamp=time) for time in (2, 6, 4, 8)], compression=Compression.LZ4)
    assert find_timestamp(data, 0, batch.read_header(data), timestamp, min_offset) == found


@pytest.mark.parametrize("codec", COMPRESSED)
def test_large_data_crosses_codec_blocks_both_ways(codec):
    data = random.Random(1).randbytes(5000) * 100
    name = codec.name.lower()
    assert getattr(peer_codec, f"{name}_decode")(compress(codec, data)) == data
    assert decompress(codec, getattr(peer_codec, f"{name}_encode")(data)) == data


def test_snappy_without_framing_as_librdkafka_sends_it():
    assert decompress(Compression.SNAPPY, snappy.compress(b"ab" * 50_000)) == b"ab" * 50_000


def test_lz4_blocks_are_independent_as_java_requires():
    assert compress(Compression.LZ4, bytes(500_000))[4] & 0x20


@pytest.mark.parametrize("noise", [0, 100_000], ids=["compressed blocks", "stored blocks too"])
def test_lz4_of_several_blocks_reads_back_up_to_the_limit(noise):
    data = random.Random(1).randbytes(noise) + random.Random(2).randbytes(5000) * 30
    frame = compress(Compression.LZ4, data)
    assert decompress(Compression.LZ4, frame) == decompress(Compression.LZ4, frame, len(data)) == data
    assert peer_codec.lz4_decode(frame) == data
    with pytest.raises(RecordTooLargeError):
        decompress(Compression.LZ4, frame, len(data) - 1)


def test_damaged_lz4_is_read_by_blocks_just_as_by_a_stream():
    rng, refused = random.Random(3), []
    sound = compress(Compression.LZ4, b"".join(b"click %d," % rng.randrange(500) for _ in range(9000)))
    for _ in range(300 * FUZZ_FACTOR):
        frame = bytearray(sound)
        frame[rng.choice([rng.randrange(16), rng.randrange(len(frame)), -rng.randrange(1, 12)])] ^= 1 << rng.randrange(
            8
        )
        try:
            expected = bytes(cramjam.lz4.decompress(frame))
        except cramjam.DecompressionError:
            refused.append(frame)
        else:
            assert decompress(Compression.LZ4, frame) == expected
    assert refused
    for frame in refused:
        with pytest.raises(CorruptBatchError):
            decompress(Compression.LZ4, frame)


@pytest.mark.parametrize("codec", COMPRESSED)
def test_decompression_stops_at_the_limit(codec):
    bomb = compress(codec, bytes(1_000_000))
    assert len(decompress(codec, bomb, 1_000_000)) == 1_000_000
    with pytest.raises(RecordTooLargeError, match="999999"):
        decompress(codec, bomb, 999_999)


@pytest.mark.parametrize("codec", COMPRESSED)
def test_cut_compressed_data_is_corrupt(codec):
    with pytest.raises(CorruptBatchError, match=codec.name.lower()):
        decompress(codec, compress(codec, b"abc" * 100)[:-3])


def test_codec_names():
    assert [Compression.from_name(name) for name in ("none", "uncompressed", "ZSTD")] == [0, 0, 4]
    with pytest.raises(UnsupportedCompressionError, match="brotli"):
        Compression.from_name("brotli")
