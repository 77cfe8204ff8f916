"""Ordinary clients with their default settings."""

import asyncio

import aiokafka
import confluent_kafka
import kafka
import pytest
from confluent_kafka.admin import AdminClient, ConfigResource, NewPartitions, NewTopic

from emberlog_common.kafka.records.batch import iter_headers
from emberlog_common.kafka.records.compression import Compression
from tests.support.requests import fetch
from tests.support.wire import Wire

SENT = [b"value-%d" % n for n in range(500)]


@pytest.mark.parametrize("codec", ["none", "gzip", "snappy", "lz4", "zstd"])
def test_confluent_kafka(broker, topic, codec):
    producer = confluent_kafka.Producer({"bootstrap.servers": broker.address, "compression.type": codec})
    producer.list_topics(topic, timeout=60)
    for value in SENT:
        producer.produce(topic, value, headers={"h": b"1"})
    assert producer.flush(60) == 0
    consumer = confluent_kafka.Consumer({"bootstrap.servers": broker.address, "group.id": topic})
    consumer.assign([confluent_kafka.TopicPartition(topic, 0, confluent_kafka.OFFSET_BEGINNING)])
    received = consumer.consume(len(SENT), 60)
    consumer.close()
    assert [(message.value(), message.headers()) for message in received] == [(v, [("h", b"1")]) for v in SENT]
    with Wire(broker.address) as wire:
        stored = [header for _, header in iter_headers(fetch(wire, topic, 0).records)]
    assert max(stored, key=lambda header: header.record_count).compression == Compression.from_name(codec)


def test_confluent_kafka_admin(broker, topic):
    admin = AdminClient({"bootstrap.servers": broker.address})
    admin.create_topics([NewTopic(topic, 2, config={"retention.ms": "5000"})])[topic].result(60)
    admin.create_partitions([NewPartitions(topic, 3)])[topic].result(60)
    (configs,) = admin.describe_configs([ConfigResource("topic", topic)]).values()
    assert configs.result(60)["retention.ms"].value == "5000"
    assert len(admin.list_topics(timeout=60).topics[topic].partitions) == 3
    admin.delete_topics([topic])[topic].result(60)
    assert topic not in admin.list_topics(timeout=60).topics


def test_kafka_python(broker, topic):
    producer = kafka.KafkaProducer(bootstrap_servers=broker.address)
    offsets = [producer.send(topic, value) for value in SENT]
    assert [offset.get(60).offset for offset in offsets] == list(range(len(SENT)))
    producer.close()
    consumer = kafka.KafkaConsumer(topic, bootstrap_servers=broker.address, auto_offset_reset="earliest")
    assert [next(consumer).value for _ in SENT] == SENT
    consumer.close()


def test_aiokafka(broker, topic):
    async def round_trip():
        async with aiokafka.AIOKafkaProducer(bootstrap_servers=broker.address) as producer:
            await asyncio.gather(*[await producer.send(topic, value) for value in SENT])
        options = {"bootstrap_servers": broker.address, "auto_offset_reset": "earliest"}
        async with aiokafka.AIOKafkaConsumer(topic, **options) as consumer:
            return [(await consumer.getone()).value for _ in SENT]

    assert asyncio.run(round_trip()) == SENT
