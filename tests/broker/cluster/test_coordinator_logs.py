from emberlog_broker.replication import internal_topic
from tests.support.waiting import wait_for


def test_followers_too_compact_both_coordinators_logs_as_soon_as_they_outgrow_their_live_records(brokers, monkeypatch):
    one_each = {"offsets.topic.num.partitions": 1, "transaction.state.log.num.partitions": 1}
    brokers.start(1, 2, settings=one_each | {"log.cleaner.backoff.ms": 3_600_000})
    brokers.create("t", [1])

    def repeat(key_type, api, version, body, answer_of):
        finding = {"key": "k", "key_type": key_type}
        wait_for(lambda: brokers.call(1, "find_coordinator", 3, finding).error_code == 0)
        with brokers.wire(brokers.call(1, "find_coordinator", 3, finding).node_id) as wire:
            for _ in range(20):
                wait_for(lambda: answer_of(wire.call(api, version, body)).error_code == 0)

    offsets = [{"name": "t", "partitions": [{"partition_index": 0, "committed_offset": 1}]}]
    repeat(0, "offset_commit", 8, {"group_id": "k", "topics": offsets}, lambda answer: answer.topics[0].partitions[0])
    repeat(1, "init_producer_id", 4, {"transactional_id": "k", "transaction_timeout": 60_000}, lambda answer: answer)
    logs = [
        brokers.log(node_id, topic) for node_id in (1, 2) for topic in ("__consumer_offsets", "__transaction_state")
    ]
    wait_for(lambda: all(log.high_watermark == log.log_end_offset >= 20 for log in logs))
    sizes = {log: log.size for log in logs}
    monkeypatch.setattr(internal_topic, "_SMALLEST_ROLL_BYTES", 0)
    wait_for(lambda: all(log.size < size / 5 for log, size in sizes.items()))
