"""Metrics, readiness and logs of the broker and the registry."""

import json
import logging
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from confluent_kafka import Consumer

from emberlog_common import logs
from emberlog_common.errors import EmberlogError
from emberlog_common.kafka.connection import Connection
from emberlog_common.kafka.protocol.extensions import LOCATE
from emberlog_registry.client import RegistryClient
from emberlog_registry.server import RegistryThread
from tests.support.requests import batch, create, fetch, produce, start_broker
from tests.support.scraping import PAGE, Scrape, get
from tests.support.secured import SecuredBroker
from tests.support.waiting import wait_for
from tests.support.wire import Wire

METERED = {
    "metrics.listener": "127.0.0.1:0",
    "offsets.topic.num.partitions": 1,
    "group.initial.rebalance.delay.ms": 0,
}


def test_a_broker_counts_what_it_does_and_its_neighbour_does_not(tmp_path):
    with start_broker(tmp_path / "a", METERED) as one, start_broker(tmp_path / "b", METERED) as other:
        url, sent = one.broker.meter.url, batch(b"a", b"b", b"c")
        assert get(f"{url}/ready").json() == {"status": "ready"}
        with Wire(one.address) as wire:
            create(wire, "t", partitions=2)
            for partition in (0, 1):
                produce(wire, "t", sent, partition=partition)
            produce(wire, "missing", sent)
            fetch(wire, "t", 0)
            wire.call(LOCATE, 0, {"topic": "t", "partition": 1, "end_offset": 3, "max_bytes": 1 << 20})
            scrape = Scrape(url)
            assert scrape("broker_records_in_total", topic="t") == 6
            assert scrape("broker_bytes_in_total") == scrape("broker_log_bytes", topic="t") == 2 * len(sent)
            assert scrape("broker_bytes_out_total") == scrape("broker_direct_read_bytes_total") == len(sent)
            assert scrape("broker_request_duration_seconds_bucket", api="produce", le="+Inf") == 3
            assert scrape("broker_request_errors_total", api="produce", error="unknown_topic_or_partition") == 1
            assert scrape("broker_bytes_in_total", topic="missing") is None
            assert [scrape(f"broker_{name}") for name in ("connections", "leader_partitions", "controller")] == [
                1,
                2,
                1,
            ]
            assert 0 < scrape("broker_disk_free_bytes") <= scrape("broker_disk_size_bytes")

            wire.call("find_coordinator", 3, {"key": "g"})
            offsets = [{"partition_index": index, "committed_offset": index + 1} for index in (0, 1)]
            wire.call("offset_commit", 8, {"group_id": "g", "topics": [{"name": "t", "partitions": offsets}]})
            with Consumer({"bootstrap.servers": one.address, "group.id": "g", "enable.auto.commit": False}) as member:
                member.subscribe(["t"])
                wait_for(lambda: member.poll(0.05))
                scrape = Scrape(url)
            assert scrape("group_lag", group="g", topic="t") == 3
            assert scrape("group_members", group="g") == scrape("broker_group_rebalances_total") == 1
            scrape.assert_documented("broker", "group")
            assert Scrape(other.broker.meter.url)("broker_records_in_total") is None

            wire.call("delete_topics", 5, {"topic_names": ["t"]})
            scrape = Scrape(url)
            assert scrape("broker_bytes_out_total", topic="t") is scrape("group_lag") is None


def test_a_large_fetch_that_waited_counts_whole_and_a_denied_one_as_an_error(tmp_path):
    sent = batch(b"x" * 50_000)
    with SecuredBroker(tmp_path, METERED) as running, running.wire("admin", "SASL_PLAINTEXT") as admin:
        running.add_user("bob")
        create(admin, "t")
        with running.wire("admin", "SASL_PLAINTEXT") as reader, ThreadPoolExecutor() as pool:
            waiting = pool.submit(fetch, reader, "t", 0, max_wait=60_000, min_bytes=1)
            wait_for(lambda: running.broker.partition("t", 0).watchers)
            produce(admin, "t", sent)
            waiting.result()
        with running.wire("bob") as bob:
            assert produce(bob, "t", sent).error_code == fetch(bob, "t", 0).error_code != 0
        scrape = Scrape(running.broker.meter.url)
    assert scrape("broker_bytes_out_total") == scrape("broker_bytes_in_total") == len(sent)
    assert scrape("broker_request_errors_total", error="topic_authorization_failed") == 2


def test_a_broker_whose_disk_has_failed_is_healthy_but_not_ready(tmp_path):
    with start_broker(tmp_path, METERED) as running, Wire(running.address) as wire:
        create(wire, "t")
        url = running.broker.meter.url
        running.broker.directory.logs["t", 0].durability.fail("sync", Path("t-0"), OSError(5, "Input/output error"))
        assert (get(f"{url}/health").status_code, get(f"{url}/ready").status_code) == (200, 503)
        assert "Input/output error" in get(f"{url}/ready").json()["reason"]
        assert (Scrape(url)("broker_failed_partitions"), Scrape(url)("broker_ready")) == (1, 0)


@pytest.mark.parametrize(
    ("listener", "cause"), [("9404", "expected the form"), ("127.0.0.1:99999", "can't listen on 127.0.0.1:99999")]
)
def test_a_bad_metrics_listener_stops_the_start(tmp_path, listener, cause):
    with pytest.raises(EmberlogError, match=cause), start_broker(tmp_path, {"metrics.listener": listener}):
        pass


def test_a_registry_without_its_log_is_healthy_but_not_ready(tmp_path, monkeypatch):
    broker = start_broker(tmp_path, {}).__enter__()
    with RegistryThread(Connection(broker.address)) as registry:
        try:
            for schema in ('"int"', '"long"'):
                RegistryClient(registry.connection).register("a/b", schema)
            assert get(f"{registry.url}/ready").status_code == 200
            scrape = Scrape(registry.url)
        finally:
            broker.__exit__()
        assert [scrape(f"registry_{name}") for name in ("ready", "subjects", "versions")] == [1, 1, 2]
        assert scrape("http_requests_total", method="POST", route="/subjects/{subject}/versions", status="200") == 2
        scrape.assert_documented("registry")
        monkeypatch.setattr("emberlog_registry.store.store.READ_TIMEOUT", 0.05)
        assert (get(f"{registry.url}/health").status_code, get(f"{registry.url}/ready").status_code) == (200, 503)
        assert "_schemas" in get(f"{registry.url}/ready").json()["reason"]
        assert [Scrape(registry.url)(f"registry_{name}") for name in ("ready", "versions")] == [0, 2]


def test_the_page_names_no_metric_that_it_does_not_list():
    named, listed = (
        set(re.findall(p, PAGE.read_text())) for p in (r"emberlog_\w+", r"\| `(emberlog_\w+)` \| [a-z]+ \|")
    )
    assert named == listed


def test_a_broker_logs_json_on_request_and_loads_no_web_framework(tmp_path):
    settings = [
        f"log.dirs={tmp_path}",
        "listeners=PLAINTEXT://127.0.0.1:0",
        "metrics.listener=127.0.0.1:0",
        'no."such=1',
    ]
    script = "import atexit, sys, emberlog.cli.main as m; atexit.register(lambda: print(*sys.modules)); m.main()"
    command = [sys.executable, "-c", script, "broker", "--log-format=json", *(f"--override={s}" for s in settings)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        try:
            address, url = re.search(r"on (\S+),.* at (\S+)/metrics", process.stdout.readline()).groups()
            with Wire(address) as wire:
                create(wire, "logged-only-at-info")
            assert Scrape(url)("broker_partitions") == 1
        finally:
            process.terminate()
        modules, log = process.communicate()
    (entry,) = map(json.loads, log.splitlines())
    assert (entry["level"], entry.keys()) == ("WARNING", {"time", "level", "logger", "message"})
    assert 'no."such' in entry["message"]
    assert not {"fastapi", "starlette", "pyarrow", "pyspark", "confluent_kafka", "httpx"} & set(modules.split())


def test_a_program_logs_json_only_if_the_environment_asks(monkeypatch, capsys):
    monkeypatch.setattr(logging.root, "handlers", [])
    logs.configure_if_asked()
    logs.say("plain", logging.ERROR, prefix="error: ")
    assert (logging.root.handlers, capsys.readouterr().err) == ([], "error: plain\n")
    monkeypatch.setenv(logs.FORMAT_VARIABLE, "xml")
    with pytest.raises(EmberlogError, match="one of text, json, not 'xml'"):
        logs.configure_if_asked()
    monkeypatch.setenv(logs.FORMAT_VARIABLE, "json")
    logs.configure_if_asked()
    logs.say("two\nlines")
    logging.getLogger("job").info("quiet")
    logging.getLogger("job").error("failed", exc_info=ValueError("cause"))
    said, failed = map(json.loads, capsys.readouterr().err.splitlines())
    assert (said["message"], failed["exception"]) == ("two\nlines", "ValueError: cause")
