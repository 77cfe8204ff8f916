"""Damaged input, with its checksum made right again, may only raise the documented errors."""

import random
from array import array
from collections import Counter
from contextlib import suppress

import pytest

from emberlog_broker.log.cleanup.cleaning import OffsetMap, filter_batch, with_delete_horizon
from emberlog_broker.log.partition.reader import find_timestamp
from emberlog_common.kafka.records import batch
from emberlog_common.kafka.records.columns import decode_columns, encode_batches, partition_keys
from emberlog_common.kafka.records.compression import compress
from emberlog_common.kafka.records.errors import RecordError
from emberlog_common.kafka.records.record import Record, build_batch, iter_records, read_marker
from emberlog_common.kafka.records.validation import BatchRules, validate_produced
from tests.support.batches import from_columns, to_columns
from tests.support.fuzzing import FUZZ_FACTOR

ROUNDS = 2500 * FUZZ_FACTOR
EXTREMES = [b"\xff" * 10, b"\xfe\xff\xff\xff\x0f", b"\xff\xff\xff\x7f", b"\x80", b"\x01", b"\0"]


def random_records(rng):
    def field():
        return rng.choice([None, b"", rng.randbytes(3), rng.randbytes(70)])

    return [
        Record(0, rng.randrange(2**40), field(), field(), [("né", field()) for _ in range(rng.randrange(3))])
        for _ in range(rng.randint(1, 5))
    ]


def damage(rng, data):
    data = bytearray(data)
    for _ in range(rng.randint(1, 2)):
        at, patch = rng.randint(0, len(data)), rng.choice([*EXTREMES, rng.randbytes(1), b""])
        data[at : at + rng.choice([len(patch), len(patch), 0, 1, 1000])] = patch
    return data


def damaged_batch(rng):
    plain = build_batch(random_records(rng))
    codec, body = rng.choice([0, 0, 0, 1, 2, 3, 4]), plain[batch.HEADER_SIZE :]
    header = batch.read_header(plain)._replace(attributes=codec)
    match rng.randrange(4):
        case 0:
            name = rng.choice(["record_count", "last_offset_delta", "base_offset", "base_timestamp", "attributes"])
            bits = {"attributes": 15, "record_count": 31, "last_offset_delta": 31}.get(name, 63)
            header = header._replace(**{name: rng.choice([-(2**bits), -1, 0, 2**bits - 1, rng.randrange(128)])})
            return batch.attach_header(header, compress(codec, body))
        case 1:
            return batch.attach_header(header, damage(rng, compress(codec, body)))
    return batch.assemble(header, damage(rng, body))


def decode(data):
    return from_columns(decode_columns(data, 0, 2**63 - 1, include_headers=True))


def clean(data, header):
    offset_map = OffsetMap(200)
    offset_map.put_batch(data, 0, header, 0)
    return filter_batch(data, 0, header, offset_map, map_end=9, drop_tombstones=False, delete_horizon=2**62)


READERS = [
    lambda data, header: list(iter_records(data)),
    lambda data, header: decode(data),
    lambda data, header: find_timestamp(data, 0, header, 2**39),
    lambda data, header: read_marker(data, 0, header),
    lambda data, header: with_delete_horizon(data, 0, header, -(2**63)),
    clean,
]


@pytest.mark.parametrize("seed", range(3))
def test_damaged_batches(seed):
    rng, outcomes = random.Random(seed), Counter()
    for _ in range(ROUNDS):
        data = damaged_batch(rng)
        for reader in READERS:
            with suppress(RecordError):
                reader(data, batch.read_header(data))
        try:
            stored, header = validate_produced(data, BatchRules(max_decompressed_bytes=100_000), 0)
        except RecordError:
            outcomes["refused"] += 1
            continue
        outcomes["stored"] += 1
        records, rows, *_ = [reader(stored, header) for reader in READERS]
        assert [record[2:] for record in records] == [row[2:] for row in rows]
    assert min(outcomes["refused"], outcomes["stored"]) > ROUNDS // 20


def damaged_column(rng, column):
    name = rng.choice(column._fields)
    part = getattr(column, name)
    if isinstance(part, tuple):
        return column._replace(**{name: damaged_column(rng, part)})
    return column._replace(**{name: rng.randrange(9) if name == "offset" else damage(rng, part or b"")})


def test_damaged_columns():
    rng, outcomes = random.Random(0), Counter()
    for _ in range(ROUNDS):
        records = random_records(rng)
        columns = to_columns(records)
        name = rng.choice(list(columns))
        columns[name] = damaged_column(rng, columns[name])
        with suppress(IndexError):
            assert set(array("i", partition_keys(columns["keys"], len(records), 3))) <= {-1, 0, 1, 2}
        try:
            batches = list(encode_batches(len(records), **columns, max_batch_bytes=rng.randrange(400)))
        except (IndexError, RecordError):
            outcomes["refused"] += 1
            continue
        outcomes["encoded"] += 1
        assert sum(validate_produced(data, BatchRules(), 0)[1].record_count for data in batches) == len(records)
    assert min(outcomes["refused"], outcomes["encoded"]) > ROUNDS // 20
