import pytest
from hypothesis import given

from emberlog_common.kafka.records import batch
from emberlog_common.kafka.records.errors import RecordError
from emberlog_common.kafka.records.record import Record, build_batch, build_marker
from emberlog_common.kafka.records.validation import BatchRules, validate_produced
from tests.support.batches import codecs, peer_decode, peer_encode, record_lists

NOW = 1000
RECORDS = [Record(0, NOW - 10, b"key", b"x" * 500), Record(1, NOW + 10, None, b"value")]
GOOD = bytes(build_batch(RECORDS))
BODY = GOOD[batch.HEADER_SIZE :]


def altered(body=BODY, **fields):
    return batch.attach_header(batch.read_header(GOOD)._replace(**fields), body)


@given(record_lists, codecs)
def test_a_good_batch_is_not_copied(records, codec):
    data = peer_encode(records, codec)
    assert validate_produced(data, BatchRules(), NOW)[0] is data


@given(record_lists, codecs, codecs)
def test_recompression_keeps_records_and_producer(records, sent, stored):
    data = build_batch(records, compression=sent, producer_id=4, producer_epoch=1, base_sequence=9, transactional=True)
    result, header = validate_produced(data, BatchRules(compression=stored), NOW)
    assert header == batch.read_header(result)
    assert (header.compression, header.producer_id, header.base_sequence) == (stored, 4, 9)
    assert header.is_transactional
    assert peer_decode(result) == records


@pytest.mark.parametrize("fields", [{"max_timestamp": -1}, {"attributes": 0x08}, {"attributes": 0x40}])
def test_what_only_the_broker_may_set_is_mended(fields):
    assert validate_produced(altered(**fields), BatchRules(), NOW)[0] == GOOD


@pytest.mark.parametrize(
    ("data", "code", "cause"),
    [
        (b"", 87, "no record batch"),
        (GOOD[:10], 87, "inside its header"),
        (GOOD[:-1], 87, "claims"),
        (GOOD[:-1] + b"!", 2, "checksum"),
        (GOOD * 2, 87, "only one"),
        (altered(magic=1), 87, "format v1"),
        (altered(base_offset=5), 87, "base offset"),
        (altered(attributes=5), 76, "codec 5"),
        (altered(attributes=1), 2, "gzip"),
        (altered(b"", record_count=0, last_offset_delta=-1), 87, "claims 0"),
        (altered(last_offset_delta=5), 87, "delta of 5"),
        (altered(record_count=3, last_offset_delta=2), 87, "holds 2"),
        (altered(record_count=1, last_offset_delta=0), 87, "holds 2"),
        (altered(BODY + b"\0"), 87, "record 2 .* malformed"),
        (altered(BODY * 2, record_count=4, last_offset_delta=3), 87, "record 2 .* offset delta 0"),
        (altered(producer_id=1, producer_epoch=0), 87, "sequence"),
        (altered(attributes=0x10), 87, "needs a producer id"),
        (build_marker(1, 0, committed=True, timestamp=NOW), 87, "control"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_batches_are_refused_with_kafkas_code(data, code, cause):
    with pytest.raises(RecordError, match=cause) as refusal:
        validate_produced(data, BatchRules(), NOW)
    assert refusal.value.error_code == code


@pytest.mark.parametrize(
    ("rule", "allowed", "refused", "code"),
    [
        ("compacted", False, True, 87),
        ("max_batch_bytes", len(GOOD), len(GOOD) - 1, 10),
        ("max_decompressed_bytes", len(BODY), len(BODY) - 1, 10),
        ("timestamp_before_max_ms", 10, 9, 32),
        ("timestamp_after_max_ms", 10, 9, 32),
    ],
)
def test_each_rule_at_its_boundary(rule, allowed, refused, code):
    data = build_batch(RECORDS, compression=4)
    assert validate_produced(data, BatchRules(compression=0, **{rule: allowed}), NOW)[0] == GOOD
    with pytest.raises(RecordError) as refusal:
        validate_produced(data, BatchRules(compression=0, **{rule: refused}), NOW)
    assert refusal.value.error_code == code


def test_the_producers_clock_is_not_judged_under_log_append_time():
    assert validate_produced(GOOD, BatchRules(log_append_time=True, timestamp_after_max_ms=0), NOW)[0] is GOOD
