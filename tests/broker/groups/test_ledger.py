"""Stored records, pending offsets and retention, with no broker."""

import struct

import pytest

from emberlog_broker.groups.machines import records
from emberlog_broker.groups.machines.group import Group, GroupRules
from emberlog_broker.groups.machines.ledger import GroupLedger, GroupOffsets, expired_offsets
from emberlog_broker.groups.machines.messages import GroupSnapshot, MemberIdentity, MemberSnapshot, Profile
from emberlog_broker.groups.machines.records import Commit, GroupRecord, OffsetRecord
from emberlog_common.kafka.records.record import Record, build_batch, build_marker

T0 = ("t", 0)
OFFSET_KEY = b"\0\1" + b"\0\1g" + b"\0\1t" + b"\0\0\0\0"
WEEK = 7 * 86_400_000


def snapshot(subscription=None, protocol_type="consumer"):
    if subscription is None:
        return GroupSnapshot(protocol_type, 2, None, None, [])
    member = MemberSnapshot(MemberIdentity("m", "i"), Profile("c", "/h", 10, 20, {"p": subscription}), b"A")
    return GroupSnapshot(protocol_type, 2, "p", "m", [member])


@pytest.mark.parametrize(
    ("record", "key", "value"),
    [
        (OffsetRecord("g", T0, Commit(5, 2, "m", 99)), OFFSET_KEY, struct.pack(">hqih1sq", 3, 5, 2, 1, b"m", 99)),
        (OffsetRecord("g", T0, Commit(5, -1, "", 99, 100)), OFFSET_KEY, struct.pack(">hqhqq", 1, 5, 0, 99, 100)),
        (OffsetRecord("g", T0, None), OFFSET_KEY, None),
        (GroupRecord("g", None), b"\0\2\0\1g", None),
        (
            GroupRecord("g", snapshot(b"S"), 99),
            b"\0\2\0\1g",
            b"\0\3\0\x08consumer\0\0\0\2\0\1p\0\1m"
            + struct.pack(">qi", 99, 1)
            + b"\0\1m\0\1i\0\1c\0\2/h"
            + struct.pack(">iii1si1s", 20, 10, 1, b"S", 1, b"A"),
        ),
    ],
)
def test_records_have_kafkas_bytes(record, key, value):
    assert records.encode(record) == (key, value)
    assert records.decode(key, value) == record


def test_it_reads_kafkas_other_versions():
    with_topic_id = struct.pack(">hqiB1sq", 4, 5, 2, 2, b"m", 99) + b"\1\0\x10" + bytes(range(16))
    assert records.decode(OFFSET_KEY, with_topic_id).commit == Commit(5, 2, "m", 99)
    assert records.decode(OFFSET_KEY, struct.pack(">hqhq", 2, 5, 0, 99)).commit == Commit(5, -1, "", 99)
    assert records.decode(b"\0\3\2g\0", b"\0\0") is None


def replayed(*steps):
    """A step is (producer or None, offset or None), or (producer, "commit" or "abort")."""
    ledger = GroupLedger()
    for log_offset, (producer, what) in enumerate(steps):
        if isinstance(what, str):
            ledger.replay(build_marker(producer, 0, committed=what == "commit", timestamp=0))
            continue
        record = Record(0, 0, *records.encode(OffsetRecord("g", T0, what and Commit(what))))
        options = {"producer_id": producer, "producer_epoch": 0, "transactional": True} if producer else {}
        ledger.replay(build_batch([record], base_offset=log_offset, **options))
    offsets = ledger.offsets_of("g")
    assert bool(offsets) == ("g" in ledger.offsets)
    return (offsets.get(T0) or Commit(None)).offset, offsets.is_pending(T0)


@pytest.mark.parametrize(
    ("steps", "expected"),
    [
        ([(None, 1), (7, 2)], (1, True)),
        ([(None, 1), (7, 2), (7, "commit")], (2, False)),
        ([(None, 1), (7, 2), (7, "abort"), (7, "commit")], (1, False)),
        ([(7, 2), (7, "abort")], (None, False)),
        ([(7, 2), (None, 3), (7, "commit")], (3, False)),
        ([(7, 2), (8, 3), (8, "commit")], (3, True)),
        ([(7, 2), (8, 3), (8, "commit"), (7, "commit")], (3, False)),
        ([(None, 1), (7, 2), (None, None), (7, "commit")], (None, False)),
    ],
)
def test_a_transactions_offsets_wait_for_its_marker(steps, expected):
    assert replayed(*steps) == expected


def test_a_damaged_record_is_skipped():
    ledger = GroupLedger()
    good = records.encode(OffsetRecord("g", T0, Commit(4)))
    ledger.replay(build_batch([Record(0, 0, *good), Record(0, 0, OFFSET_KEY, b"\0\3"), Record(0, 0, None, b"")]))
    assert ledger.offsets_of("g").get(T0).offset == 4


@pytest.mark.parametrize(
    ("stored", "stored_at", "commit", "expires"),
    [
        (snapshot(), 500, Commit(1, timestamp=100), 500 + WEEK),
        (snapshot(), 500, Commit(1, timestamp=900), 900 + WEEK),
        (snapshot(), 500, Commit(1, timestamp=100, expires_at=700), 700),
        (snapshot(b"\0\0\0\0\0\1\0\1u"), 500, Commit(1, timestamp=100), 100 + WEEK),
        (snapshot(b"\0\0\0\0\0\1\0\1t"), 500, Commit(1, timestamp=100), None),
        (snapshot(b"unreadable"), 500, Commit(1, timestamp=100), None),
        (snapshot(b"\0\0\0\0\0\0", "connect"), 500, Commit(1, timestamp=100), None),
    ],
)
def test_when_an_offset_expires(stored, stored_at, commit, expires):
    group, offsets = Group.restored(GroupRules(0, 9), stored, 0), GroupOffsets()
    offsets.put(T0, commit, 0)
    assert expired_offsets(group, offsets, stored_at, WEEK, (expires or 99 * WEEK) - 1) == []
    if expires:
        assert expired_offsets(group, offsets, stored_at, WEEK, expires) == [T0]
        offsets.put(T0, commit, 1, producer_id=7)
        assert expired_offsets(group, offsets, stored_at, WEEK, expires) == []
