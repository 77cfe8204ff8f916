"""Google's library is the oracle, for sound records and for damaged ones."""

import base64
import random
import re

import pyarrow as pa
import pytest
from google.protobuf.descriptor_pb2 import FileDescriptorProto
from google.protobuf.message import DecodeError
from google.protobuf.message_factory import GetMessageClass

from emberlog_connectors.protobuf.decoder import ProtobufDecoder
from emberlog_connectors.protobuf.encoder import ProtobufEncoder
from tests.support.fuzzing import FUZZ_FACTOR
from tests.support.protobuf import FRAME, class_of, comparable, everything, fill, message_of, read, row_of

SYNTAXES = pytest.mark.parametrize("syntax", ["proto2", "proto3"])
ROUNDS = 60 * FUZZ_FACTOR
EXTREMES = [b"\xff" * 10, b"\xff\xff\xff\xff\x0f", b"\xff" * 9 + b"\1", b"\x80", b"\x0b", b"\x0c", b"\0", b""]
# What Google's parser lets through, cuts short or leaves to be found out later.
STRICTER = "out of range|longer than 64 bits|that JSON can hold|not valid UTF-8|0 is not a field's number"


def messages(syntax, seed, count=ROUNDS, share=0.15):
    rng, kind = random.Random(seed), class_of(everything(syntax))
    return [fill(kind(), rng, share) for _ in range(count)]


def assert_read_as_google_does(kind, bodies, writer=None):
    rows, errors = read(kind.DESCRIPTOR, bodies, writer)
    assert errors == [None] * len(bodies)
    for row, body in zip(rows, bodies, strict=True):
        assert comparable(row) == comparable(row_of(kind.FromString(body)))


@SYNTAXES
def test_messages_are_read_alone_and_merged(syntax):
    """Two messages one after the other are their merger, so fields repeat and a oneof changes its member."""
    rng, bodies = random.Random(1), [each.SerializeToString() for each in messages(syntax, 1)]
    merged = [b"".join(rng.choices(bodies[: ROUNDS // 10], k=3)) for _ in range(ROUNDS // 2)]
    assert_read_as_google_does(class_of(everything(syntax)), [b"", *bodies, *merged])


def test_members_of_a_oneof_displace_each_other_with_their_lists():
    rng, kind = random.Random(2), class_of(everything("proto3"), "Part")
    bodies = [b"".join(fill(kind(), rng, 0.7).SerializeToString() for _ in range(4)) for _ in range(3 * ROUNDS)]
    rows, _ = read(kind.DESCRIPTOR, bodies, frame=FRAME[:5] + b"\2\2")
    assert rows == [row_of(kind.FromString(body)) for body in bodies]


@SYNTAXES
def test_what_is_written_is_what_google_writes(syntax):
    given, message = messages(syntax, 3), message_of(everything(syntax))
    values, _ = ProtobufDecoder(message, lambda _: message.file).decode(
        pa.array([None, *(FRAME + each.SerializeToString() for each in given), None])
    )
    *records, tombstone = ProtobufEncoder(message, 1).encode(values[1:]).to_pylist()
    assert tombstone is None
    for record, original in zip(records, given, strict=True):
        parsed = type(original).FromString(record.removeprefix(FRAME))
        assert comparable(row_of(parsed)) == comparable(row_of(original))
        assert len(record) == len(FRAME) + parsed.ByteSize()
        if syntax == "proto3":  # in proto2, a declared default is written out
            assert parsed.SerializeToString(deterministic=True) == original.SerializeToString(deterministic=True)


@SYNTAXES
def test_older_and_newer_writers(syntax):
    rng, full = random.Random(4), class_of(everything(syntax))
    file = FileDescriptorProto.FromString(full.DESCRIPTOR.file.serialized_pb)
    for message in file.message_type:
        for field in [each for each in message.field if not each.HasField("oneof_index")]:
            if rng.random() < 0.4 and not re.match("map|counts", field.name):
                message.field.remove(field)
            elif not re.match("map|counts|old", field.name):
                field.name, field.json_name = f"{field.name}_renamed", f"{field.json_name}Renamed"
    narrow = GetMessageClass(message_of(base64.b64encode(file.SerializeToString()).decode()))
    for reader, writer in ((narrow, full), (full, narrow)):
        bodies = [fill(writer(), rng).SerializeToString() for _ in range(ROUNDS // 2)]
        assert_read_as_google_does(reader, bodies, writer.DESCRIPTOR)


@SYNTAXES
def test_damaged_records_are_read_as_google_reads_them_or_refused_alone(syntax):
    rng, kind = random.Random(5), class_of(everything(syntax))
    sound = [each.SerializeToString() for each in messages(syntax, 5, share=0.02)]
    bodies = []
    for _ in range(5 * ROUNDS):
        data = bytearray(rng.choice(sound))
        at, patch = rng.randint(0, len(data)), rng.choice([*EXTREMES, *[rng.randbytes(1)] * 8])
        data[at : at + rng.choice([len(patch), len(patch), 0, 1, 1000])] = patch
        bodies += [bytes(data), sound[0]]
    decoder = ProtobufDecoder(kind.DESCRIPTOR, lambda _: kind.DESCRIPTOR.file)
    values, errors = decoder.decode(pa.array([FRAME + body for body in bodies]))
    values.validate(full=True)
    assert values.is_valid() == errors.is_null()
    assert 0.1 < values.null_count / len(values) < 0.45
    encoder = ProtobufEncoder(kind.DESCRIPTOR, 1)
    assert len(encoder.encode(values.take(list(range(1, len(bodies), 2)))).unique()) == 1
    for body, value, error in zip(bodies[::2], values[::2], errors.to_pylist()[::2], strict=True):
        try:
            parsed = kind.FromString(body)
        except DecodeError:
            assert error, body
            continue
        # Google's parser moves an entry with a strange field, or a closed enum's strange number, out of sight.
        whole = parsed.ByteSize()
        parsed.DiscardUnknownFields()
        if error:
            assert re.search(STRICTER, error), body
        elif parsed.ByteSize() == whole:
            assert comparable(value.as_py(maps_as_pydicts="strict")) == comparable(row_of(parsed)), body


def test_noise_in_the_frame_is_a_bad_record():
    rng, message = random.Random(6), message_of(everything("proto3"), "Leaf")
    frames = [rng.choice([b"", b"\0", b"\1", FRAME[:5]]) + rng.randbytes(rng.randrange(22)) for _ in range(20 * ROUNDS)]
    rows, errors = read(message, frames, frame=b"")
    assert [row is None for row in rows] == [error is not None for error in errors]
