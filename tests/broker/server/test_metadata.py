import struct
import uuid

import pytest

from emberlog_common.kafka.protocol.codec import decode_response, kafka_api
from emberlog_common.kafka.protocol.errors import ErrorCode
from tests.support.requests import create, describe, start_broker
from tests.support.wire import Wire


def ranges(response):
    return {api.api_key: (api.min_version, api.max_version) for api in response.api_keys}


def test_the_ranges_that_clients_depend_on_are_advertised(wire):
    for version in range(5):
        advertised = ranges(
            wire.call("api_versions", version, {"client_software_name": "a", "client_software_version": "1"})
        )
        assert (advertised[0], advertised[1], advertised[3]) == ((0, 12), (4, 17), (0, 13))


def test_an_unknown_api_versions_version_gets_a_version_0_answer_with_our_ranges(wire):
    request = struct.pack(">hhih", 18, 99, 7, -1) + b"from the future"
    wire.socket.sendall(struct.pack(">i", len(request)) + request)
    correlation_id, response = decode_response(kafka_api("api_versions"), 0, wire.read_frame())
    assert (correlation_id, response.error_code, ranges(response)[18]) == (7, 35, (0, 4))
    assert wire.call("api_versions", 0, {}).error_code == 0


def test_every_version_describes_the_broker_and_a_topic(broker, wire, topic):
    topic_id = create(wire, topic, 2)
    for version in range(14):
        response = wire.call("metadata", version, {"topics": [{"name": topic}] * 2})
        assert [f"{node.host}:{node.port}" for node in response.brokers] == [broker.address]
        (described,) = response.topics
        assert [(p.partition_index, p.leader_id, p.isr_nodes) for p in described.partitions] == [
            (0, 1, [1]),
            (1, 1, [1]),
        ]
        assert described.topic_id == (topic_id if version >= 10 else None)


def test_an_empty_list_means_all_topics_only_in_version_0(wire, topic):
    create(wire, topic)
    assert topic in [t.name for t in wire.call("metadata", 0, {"topics": []}).topics]
    assert topic in [t.name for t in wire.call("metadata", 1, {"topics": None}).topics]
    assert wire.call("metadata", 1, {"topics": []}).topics == []


def test_topics_by_id(wire, topic):
    wanted = [{"topic_id": create(wire, topic)}, {"topic_id": uuid.UUID(int=9)}]
    answers = wire.call("metadata", 12, {"topics": wanted}).topics
    assert [(a.name, a.error_code) for a in answers] == [(topic, 0), (None, ErrorCode.unknown_topic_id)]


def test_a_topic_is_created_only_if_the_client_allows_it(wire, topic):
    assert describe(wire, topic).error_code == ErrorCode.unknown_topic_or_partition
    assert len(describe(wire, topic, auto_create=True).partitions) == 1
    assert len(describe(wire, f"{topic}-old", version=1).partitions) == 1


def test_two_clients_may_create_the_same_topic_at_once(wire, other_wire, topic):
    for connection in (wire, other_wire):
        connection.send("metadata", 12, {"topics": [{"name": topic}]})
    first, second = wire.receive().topics[0], other_wire.receive().topics[0]
    assert (first.error_code, second.error_code, first.topic_id) == (0, 0, second.topic_id)


@pytest.mark.parametrize("name", ["", ".", "..", "../escape", "a b", "é", "line\n", "x" * 250])
def test_an_invalid_name_is_never_created(wire, name):
    assert describe(wire, name, auto_create=True).error_code == ErrorCode.invalid_topic_exception


def test_auto_creation_can_be_turned_off_and_each_listener_advertises_its_own_address(tmp_path):
    settings = {
        "auto.create.topics.enable": "false",
        "listeners": "OUTSIDE://127.0.0.1:0,PLAINTEXT://127.0.0.1:0",
        "listener.security.protocol.map": "OUTSIDE:PLAINTEXT",
        "advertised.listeners": "OUTSIDE://localhost:1234",
    }
    with start_broker(tmp_path, settings) as broker, Wire(broker.address) as wire:
        response = wire.call("metadata", 12, {"topics": [{"name": "t"}]})
        assert response.topics[0].error_code == ErrorCode.unknown_topic_or_partition
        assert [(node.host, node.port) for node in response.brokers] == [("localhost", 1234)]


def test_partitions_are_described_in_pages(wire, topic):
    create(wire, f"{topic}-a", 4)
    create(wire, f"{topic}-b", 3)
    request = {"topics": [{"name": f"{topic}-{suffix}"} for suffix in "ba"], "response_partition_limit": 2}
    pages = []
    while request:
        response = wire.call("describe_topic_partitions", 0, request)
        pages.append([f"{t.name[-1]}{p.partition_index}" for t in response.topics for p in t.partitions])
        request = response.next_cursor and request | {"cursor": vars(response.next_cursor)}
    assert pages == [["a0", "a1"], ["a2", "a3"], ["b0", "b1"], ["b2"]]
