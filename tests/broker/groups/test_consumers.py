"""Unmodified clients. Where settings differ from the defaults, it is to notice a rebalance sooner."""

import asyncio
import threading
from contextlib import ExitStack, closing

import aiokafka
import kafka
import pytest
from confluent_kafka import Consumer, ConsumerGroupState, Producer, TopicPartition
from confluent_kafka.admin import AdminClient

from tests.support.confluent import create_topic, produce
from tests.support.waiting import wait_for

QUICK = {"heartbeat.interval.ms": 100, "fetch.wait.max.ms": 50}


def fill(address, topic, count=3):
    create_topic(address, topic)
    produce(address, topic, [(None, str(number)) for number in range(count)])


class Member:
    def __init__(self, address, topic, settings):
        self.consumer = Consumer({"bootstrap.servers": address, "group.id": topic, **QUICK, **settings})
        self.assignments, self.revoked = 0, []
        self.consumer.subscribe([topic], on_assign=self._assigned, on_revoke=self._revoked)

    def _assigned(self, *_):
        self.assignments += 1

    def _revoked(self, _, partitions):
        self.revoked += [partition.partition for partition in partitions]

    def owned(self):
        self.consumer.poll(0)
        return {partition.partition for partition in self.consumer.assignment()}

    def close(self):
        self.consumer.close()


@pytest.fixture
def member(quick_broker, topic):
    with ExitStack() as stack:
        yield lambda settings=None: stack.enter_context(closing(Member(quick_broker.address, topic, settings or {})))


def wait_for_shares(members, sizes):
    def settled():
        owned = [member.owned() for member in members]
        return sorted(map(len, owned)) == sizes and len(set().union(*owned)) == sum(sizes)

    wait_for(settled)


def test_confluent_kafka_resumes_where_its_group_left_off(broker, topic):
    fill(broker.address, topic)
    settings = {"bootstrap.servers": broker.address, "group.id": topic, "auto.offset.reset": "earliest"}
    with closing(Consumer(settings)) as consumer:
        consumer.subscribe([f"^{topic[:-1]}.$"])
        assert [consumer.poll(60).value() for _ in range(2)] == [b"0", b"1"]
    with closing(Consumer(settings)) as consumer:
        consumer.assign([TopicPartition(topic, 0)])
        assert consumer.poll(60).value() == b"2"
        consumer.seek(TopicPartition(topic, 0, 1))
        message = consumer.poll(60)
        consumer.commit(message, asynchronous=False)
        assert (message.value(), consumer.committed([TopicPartition(topic, 0)])[0].offset) == (b"1", 2)


@pytest.mark.parametrize(("strategy", "revoked"), [("range", 4), ("cooperative-sticky", 2)])
def test_partitions_move_to_a_new_member_and_back(quick_broker, member, topic, strategy, revoked):
    create_topic(quick_broker.address, topic, partitions=4)
    first = member({"partition.assignment.strategy": strategy})
    wait_for_shares([first], [4])
    second = member({"partition.assignment.strategy": strategy})
    wait_for_shares([first, second], [2, 2])
    assert len(first.revoked) == revoked
    second.close()
    wait_for_shares([first], [4])


def test_an_extra_member_idles(quick_broker, member, topic):
    create_topic(quick_broker.address, topic)
    members = [member(), member()]
    admin = AdminClient({"bootstrap.servers": quick_broker.address})

    def described():
        for one in members:
            one.owned()
        group = admin.describe_consumer_groups([topic])[topic].result()
        return group.state == ConsumerGroupState.STABLE and len(group.members) == 2 and group

    assert sorted(len(one.assignment.topic_partitions) for one in wait_for(described).members) == [0, 1]
    wait_for(lambda: all(one.owned() is not None and one.assignments for one in members))
    wait_for_shares(members, [0, 1])


def test_a_static_member_restarts_unnoticed(quick_broker, member, topic):
    create_topic(quick_broker.address, topic, partitions=2)
    steady, restarting = member({"group.instance.id": "a"}), member({"group.instance.id": "b"})
    wait_for_shares([steady, restarting], [1, 1])
    owned, assignments = restarting.owned(), steady.assignments
    restarting.close()
    restarted = member({"group.instance.id": "b"})
    wait_for_shares([steady, restarted], [1, 1])
    assert (restarted.owned(), steady.assignments) == (owned, assignments)


def test_offsets_sent_to_a_transaction_count_only_if_it_commits(quick_broker, member, topic):
    create_topic(quick_broker.address, topic)
    reader = member({"enable.auto.commit": False})
    wait_for_shares([reader], [1])
    producer = Producer({"bootstrap.servers": quick_broker.address, "transactional.id": topic})
    producer.init_transactions(60)
    for offset, end in [(5, producer.commit_transaction), (9, producer.abort_transaction)]:
        producer.begin_transaction()
        offsets = [TopicPartition(topic, 0, offset)]
        producer.send_offsets_to_transaction(offsets, reader.consumer.consumer_group_metadata(), 60)
        end(60)
        assert reader.consumer.committed([TopicPartition(topic, 0)], 60)[0].offset == 5


def test_kafka_python(quick_broker, topic):
    fill(quick_broker.address, topic)
    settings = {"bootstrap_servers": quick_broker.address, "group_id": topic, "auto_offset_reset": "earliest"}
    partition = kafka.TopicPartition(topic, 0)
    with closing(kafka.KafkaConsumer(**settings)) as consumer:
        consumer.subscribe(pattern=f"^{topic[:-1]}.$")
        assert [next(consumer).value for _ in range(2)] == [b"0", b"1"]
    with closing(kafka.KafkaConsumer(**settings)) as consumer:
        consumer.assign([partition])
        assert next(consumer).value == b"2"
        consumer.seek(partition, 1)
        assert next(consumer).value == b"1"
        consumer.commit({partition: kafka.OffsetAndMetadata(1, "note", -1)})
        assert consumer.committed(partition, metadata=True)[:2] == (1, "note")


def test_aiokafka(quick_broker, topic):
    fill(quick_broker.address, topic)
    settings = {"bootstrap_servers": quick_broker.address, "group_id": topic, "auto_offset_reset": "earliest"}
    partition = aiokafka.TopicPartition(topic, 0)

    async def consume():
        async with aiokafka.AIOKafkaConsumer(**settings) as consumer:
            consumer.subscribe(pattern=f"^{topic[:-1]}.$")
            assert [(await consumer.getone()).value for _ in range(2)] == [b"0", b"1"]
        async with aiokafka.AIOKafkaConsumer(**settings) as consumer:
            consumer.assign([partition])
            assert (await consumer.getone()).value == b"2"
            consumer.seek(partition, 1)
            assert (await consumer.getone()).value == b"1"
            await consumer.commit()
            assert await consumer.committed(partition) == 2

    asyncio.run(consume())


def test_three_libraries_share_one_group(quick_broker, member, topic):
    create_topic(quick_broker.address, topic, partitions=3)
    settings = {"bootstrap_servers": quick_broker.address, "group_id": topic, "heartbeat_interval_ms": 100}
    owned, done = {"kafka-python": set(), "aiokafka": set()}, threading.Event()

    def run_kafka_python():
        with closing(kafka.KafkaConsumer(topic, **settings)) as consumer:
            # As a leader that has no metadata yet, it would assign nothing to anyone.
            wait_for(lambda: consumer.partitions_for_topic(topic))
            while not done.is_set():
                consumer.poll(50)
                owned["kafka-python"] = {partition.partition for partition in consumer.assignment()}

    async def run_aiokafka():
        async with aiokafka.AIOKafkaConsumer(topic, **settings) as consumer:
            while not done.is_set():
                await consumer.getmany(timeout_ms=50)
                owned["aiokafka"] = {partition.partition for partition in consumer.assignment()}

    threads = [threading.Thread(target=run_kafka_python), threading.Thread(target=lambda: asyncio.run(run_aiokafka()))]
    for thread in threads:
        thread.start()
    confluent = member()
    try:
        wait_for(lambda: sorted(map(sorted, [confluent.owned(), *owned.values()])) == [[0], [1], [2]])
    finally:
        done.set()
        confluent.close()
        for thread in threads:
            thread.join()
