"""The common requests, one partition at a time, over a `Wire`."""

import time

from emberlog_broker.server.running import BrokerThread
from emberlog_common.kafka.records.record import Record, build_batch, iter_records


def start_broker(path, settings=None):
    return BrokerThread({"log.dirs": str(path), "listeners": "PLAINTEXT://127.0.0.1:0", **(settings or {})})


def batch(*values, key=None, timestamps=None, **options):
    timestamps = timestamps or [int(time.time() * 1000)] * len(values)
    records = [Record(timestamp=t, key=key, value=value) for t, value in zip(timestamps, values, strict=True)]
    return build_batch(records, **options)


def try_create(wire, topic, partitions=1, configs=None, **more):
    wanted = {
        "name": topic,
        "num_partitions": partitions,
        "replication_factor": -1,
        "configs": [{"name": name, "value": str(value)} for name, value in (configs or {}).items()],
    }
    return wire.call("create_topics", 7, {"topics": [wanted | more]}).topics[0]


def create(wire, topic, partitions=1, configs=None):
    created = try_create(wire, topic, partitions, configs)
    assert created.error_code == 0, created.error_message
    return created.topic_id


def produce_request(topic, records, partition=0, acks=-1, **more):
    data = [{"name": topic, "partition_data": [{"index": partition, "records": records}]}]
    return {"acks": acks, "timeout": 60_000, "topic_data": data, **more}


def produce(wire, topic, records, version=9, **options):
    return produced(wire.call("produce", version, produce_request(topic, records, **options)))


def produced(response):
    return response.responses[0].partition_responses[0]


def fetch_request(topic, offset, partition=0, partition_max_bytes=1 << 20, topic_id=None, wanted=None, **more):
    wanted = {"partition": partition, "fetch_offset": offset, "partition_max_bytes": partition_max_bytes} | (
        wanted or {}
    )
    return {"min_bytes": 1, "topics": [{"topic": topic, "topic_id": topic_id, "partitions": [wanted]}], **more}


def fetch(wire, topic, offset, version=12, **options):
    return fetched(wire.call("fetch", version, fetch_request(topic, offset, **options)))


def fetched(response):
    return response.responses[0].partitions[0]


def values(answer):
    return [record.value for record in iter_records(answer.records)]


def list_offset(wire, topic, timestamp, version=7, **more):
    topics = [{"name": topic, "partitions": [{"partition_index": 0, "timestamp": timestamp}]}]
    return wire.call("list_offsets", version, {"replica_id": -1, "topics": topics, **more}).topics[0].partitions[0]


def describe(wire, topic, version=12, auto_create=False):
    request = {"topics": [{"name": topic}], "allow_auto_topic_creation": auto_create}
    return wire.call("metadata", version, request).topics[0]
