from emberlog_broker.metadata.machines.membership import Membership
from tests.support.requests import batch
from tests.support.scraping import Scrape, get
from tests.support.waiting import wait_for


def test_metrics_follow_a_failover_and_a_fenced_broker_is_not_ready(brokers, monkeypatch):
    def scrape(node_id):
        return Scrape(brokers[node_id].broker.meter.url)

    def commit(node_id):
        brokers.call(node_id, "find_coordinator", 3, {"key": "g"})
        topics = [{"name": "t", "partitions": [{"partition_index": index, "committed_offset": 1} for index in (0, 1)]}]
        answer = brokers.call(node_id, "offset_commit", 8, {"group_id": "g", "topics": topics})
        return not answer.topics[0].partitions[0].error_code

    metered, sent = {"metrics.listener": "127.0.0.1:0"}, batch(b"a", b"b", b"c")
    brokers.start(1, 2, settings=metered)
    brokers.create("t", [1, 2], [2, 1])
    for leader in (1, 2):
        wait_for(lambda: not brokers.produce(leader, "t", sent, partition=leader - 1).error_code)  # noqa: B023
    assert [scrape(node)("broker_replicated_bytes_total", topic="t") for node in (1, 2)] == [len(sent)] * 2
    assert [scrape(node)("broker_controller") for node in (1, 2)] == [1, 0]

    brokers.stop(2)
    brokers.wait_for_state("t", leader=1, isr={1})
    alone = scrape(1)
    assert alone("broker_leader_elections_total") == alone("broker_active_brokers") == 1
    assert alone("broker_under_replicated_partitions") == alone("broker_under_min_isr_partitions") == 2
    assert alone("broker_isr_shrinks_total") >= 1

    brokers.start(2, settings=metered)
    wait_for(lambda: scrape(1)("broker_under_replicated_partitions") == 0)
    assert scrape(1)("broker_isr_expansions_total") == 2
    brokers.call(1, "elect_leaders", 2, {"topic_partitions": [{"topic": "t", "partitions": [1]}]})
    wait_for(lambda: brokers.state("t", 2, index=1).leader_id == 2)
    wait_for(lambda: commit(1) or commit(2))
    wait_for(lambda: {scrape(node)("group_lag") for node in (1, 2)} == {4, None})  # one leader is another broker

    url = brokers[2].broker.meter.url
    assert get(f"{url}/ready").status_code == 200
    with monkeypatch.context() as patched:
        patched.setattr(Membership, "holds_lease", lambda *_: False)
        assert "fenced" in get(f"{url}/ready").json()["reason"]
        assert scrape(2)("broker_leader_partitions") == 0
