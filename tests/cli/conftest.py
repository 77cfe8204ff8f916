import pytest

from tests.support.commands import Commands
from tests.support.requests import start_broker


@pytest.fixture(scope="session")
def quick_broker(tmp_path_factory):
    settings = {
        "auto.create.topics.enable": "false",
        "group.initial.rebalance.delay.ms": "0",
        "offsets.topic.num.partitions": "1",
        "transaction.state.log.num.partitions": "1",
    }
    with start_broker(tmp_path_factory.mktemp("commands"), settings) as running:
        yield running


@pytest.fixture
def cli(quick_broker):
    return Commands(quick_broker.address)


@pytest.fixture
def letters(cli, topic):
    """A topic that holds a to e, stamped 1 to 5 seconds into 2040, in the first of its two partitions."""
    from confluent_kafka import Producer

    cli.run("topic", "create", topic, "-p", 2, "-c", f"message.timestamp.after.max.ms={2**62}")
    producer = Producer({"bootstrap.servers": cli.address})
    for second, letter in enumerate("abcde", 1):
        producer.produce(topic, letter, partition=0, timestamp=(2208988800 + second) * 1000)
    assert producer.flush(60) == 0
    return topic
