"""What `emberlog.client_config` gives a user's own program."""

import os

import pytest

import emberlog
from tests.support.disks import flip_a_bit
from tests.support.requests import start_broker


def test_its_clients_and_its_reader_agree_and_both_check_checksums(tmp_path):
    with start_broker(tmp_path, {"group.initial.rebalance.delay.ms": 0, "offsets.topic.num.partitions": 1}) as broker:
        config = emberlog.client_config(broker.address)
        with pytest.raises(emberlog.EmberlogError, match="there is no topic t"):
            next(config.read("t"))
        config.ensure_topic("t", 32)
        producer = config.producer()
        for value in ("first", "second"):
            producer.produce("t", value, "fd7af248-ce5c-46a5-93d7-1c0c9005b99d")
            assert producer.flush(60) == 0
        assert [(number, one.value) for number, one in config.read("t")] == [(26, b"first"), (26, b"second")]
        assert [one.offset for _, one in config.read("t", {26: 1})] == [1]

        flip_a_bit(tmp_path / "t-26", b"first")
        with pytest.raises(emberlog.EmberlogError, match=r"t-26 can't be read from offset 0: .* fails its checksum"):
            list(config.read("t"))
        consumer = config.consumer("readers")
        consumer.subscribe(["t"])
        assert "CRC32C" in consumer.poll(60).error().str()
        consumer.close()


def test_a_local_stack_sets_the_client_file_aside_and_leaves_the_environment_alone(log_in, user):
    log_in(user)
    before = dict(os.environ)
    with emberlog.LocalStack() as stack:
        assert dict(os.environ) == before
        assert emberlog.client_config(stack.bootstrap_servers).kafka == {"bootstrap.servers": stack.bootstrap_servers}
    assert emberlog.client_config().kafka["sasl.username"] == user
