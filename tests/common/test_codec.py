import dataclasses
import io
import random
import uuid
from datetime import UTC, datetime, timedelta

import pytest
from kio.serial import entity_reader, entity_writer

from emberlog_common.kafka.protocol.codec import Codec, kafka_api
from emberlog_common.kafka.protocol.errors import MalformedMessageError
from emberlog_common.kafka.protocol.layout import Field, kio_entity
from tests.support.messages import random_message

APIS = ["produce", "fetch", "metadata", "api_versions", "create_topics", "join_group", "describe_topic_partitions"]


def plain(value):
    """Our messages and kio's as the same nested dicts."""
    if dataclasses.is_dataclass(value):
        return {field.name: plain(getattr(value, field.name)) for field in dataclasses.fields(value)}
    if type(value).__name__ == "Message":
        return plain(vars(value))
    if isinstance(value, dict):
        return {name: plain(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, timedelta):
        return value // timedelta(milliseconds=1)
    if isinstance(value, datetime):
        return plain(value - datetime.fromtimestamp(0, UTC))
    return bytes(value) if isinstance(value, memoryview) else value


@pytest.mark.parametrize("name", APIS)
@pytest.mark.parametrize("kind", ["request", "response"])
def test_every_version_agrees_with_kio(name, kind):
    api, rng = kafka_api(name), random.Random(name)
    for version in api.versions:
        codec, entity = getattr(api, kind)(version), kio_entity(name, version, kind)
        for _ in range(5):
            message = random_message(codec.fields, rng)
            encoded = codec.encode(message)
            theirs, size = entity_reader(entity)(encoded, 0)
            written = io.BytesIO()
            entity_writer(entity)(written, theirs)
            assert size == len(encoded)
            assert plain(theirs) == message
            assert written.getvalue() == encoded
            assert plain(codec.decode(encoded)) == message


def test_fields_of_other_versions_are_ignored_and_read_as_defaults():
    codec = kafka_api("fetch").request(4)
    request = codec.decode(codec.encode({"session_id": 7, "topics": [{"topic": "a", "topic_id": uuid.uuid4()}]}))
    assert (request.session_id, request.session_epoch) == (0, -1)
    assert (request.topics[0].topic, request.topics[0].topic_id) == ("a", None)


def test_a_field_that_no_version_has_is_a_mistake():
    codec = kafka_api("metadata").request(12)
    with pytest.raises(KeyError, match=r"topics\.nmae"):
        codec.encode({"topics": [{"nmae": "a"}]})
    with pytest.raises(AttributeError, match="topcis"):
        _ = codec.decode(codec.encode({})).topcis


@pytest.mark.parametrize("flexible", [False, True])
def test_a_count_beyond_the_bytes_left_is_refused_at_any_depth(flexible):
    codec = Codec((Field("outer", (Field("inner", "int64", array=True),), array=True),), flexible=flexible)
    one, huge = (b"\x02", b"\xff\xff\xff\xff\x0f") if flexible else (b"\0\0\0\x01", b"\x7f\xff\xff\xff")
    with pytest.raises(MalformedMessageError, match="outer claims more"):
        codec.decode(huge)
    with pytest.raises(MalformedMessageError, match="inner claims more"):
        codec.decode(one + huge)


def test_the_budget_counts_items_at_every_depth():
    codec = Codec((Field("outer", (Field("inner", "int8", array=True),), array=True),), flexible=True)
    encoded = codec.encode({"outer": [{"inner": [1, 2, 3]}] * 2})
    assert len(codec.decode(encoded, max_items=8).outer) == 2
    with pytest.raises(MalformedMessageError, match="too many items"):
        codec.decode(encoded, max_items=7)


@pytest.mark.parametrize("bits", [8, 16, 32, 64])
def test_an_integer_is_written_whole_or_refused(bits):
    codec, bound = Codec((Field("number", f"int{bits}"),), flexible=False), 2 ** (bits - 1)
    for number in (-bound, -1, bound - 1):
        assert codec.decode(codec.encode({"number": number})).number == number
    for number in (-bound - 1, bound):
        with pytest.raises(OverflowError):
            codec.encode({"number": number})


def test_unknown_tags_are_skipped():
    newer = Codec((Field("a", "int8"), Field("b", "string", tag=0), Field("c", "int32", tag=5)), flexible=True)
    older = Codec((Field("a", "int8"), Field("c", "int32", tag=5)), flexible=True)
    assert vars(older.decode(newer.encode({"a": 1, "b": "skipped", "c": 3}))) == {"a": 1, "c": 3}


@pytest.mark.parametrize(
    ("name", "version", "body", "read"),
    [
        ("describe_configs", 4, {"resources": [{}]}, lambda request: request.resources[0].configuration_keys),
        ("metadata", 1, {}, lambda request: request.topics),
    ],
)
def test_null_arrays_round_trip(name, version, body, read):
    codec = kafka_api(name).request(version)
    assert read(codec.decode(codec.encode(body))) is None
