"""A running App's metrics and readiness."""

import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from types import SimpleNamespace

import httpx
import pytest

from emberlog import PASS, App, EmberlogError, Validator, fail
from emberlog_common.kafka.client.errors import BrokerUnavailableError
from emberlog_common.kafka.connection import Connection
from emberlog_connectors.spark.running import Supervised
from emberlog_pipelines import schemas
from emberlog_pipelines.planning.settings import AppSettings
from emberlog_pipelines.runtime.monitoring.monitor import JobMonitor
from emberlog_pipelines.runtime.monitoring.tally import VerdictMetrics
from emberlog_pipelines.runtime.ownership import Ownership
from emberlog_registry.client import RegistryClient
from tests.support.avro import frame, record
from tests.support.confluent import produce
from tests.support.payments import TwiceAtMost
from tests.support.scraping import Scrape, get
from tests.support.waiting import free_port, wait_for

PAYMENT = record("Payment", id="string", amount="long")


def test_a_query_runs_only_once_its_source_has_started():
    started = SimpleNamespace(isActive=True, lastProgress=None, status={"message": "Initializing sources"})
    query = Supervised("shop", lambda: started, max_restarts=1)
    for message, trouble in (("Getting offsets from", "it is starting"), ("Waiting for data to arrive", None)):
        query.is_done(lambda: None)
        started.status["message"] = message
        query.is_done(lambda: None)
        assert query.trouble == trouble


def test_queries_open_their_sources_one_at_a_time():
    opening, starts = SimpleNamespace(isActive=True, lastProgress=None, status={"message": "Initializing sources"}), []
    queries = [Supervised(name, lambda name=name: starts.append(name) or opening, max_restarts=1) for name in "ab"]
    for message, started in (("Initializing sources", ["a"]), ("Getting offsets from", ["a", "b"])):
        opening.status["message"] = message
        for query in queries:
            query.is_done(lambda: None, queries)
        assert starts == started


def test_a_job_is_not_ready_while_a_query_waits_for_its_restart():
    class Spark:
        class streams:
            addListener = removeListener = staticmethod(lambda _: None)

    def start():
        raise BrokerUnavailableError("no broker answers")

    query = Supervised("shop", start, max_restarts=1)
    with JobMonitor(AppSettings(metrics_listener="127.0.0.1:0")) as monitor:
        assert get(f"{monitor.url}/ready").json()["reason"] == "the job is starting"
        with monitor.watching(Spark, None, [query]):
            assert not query.is_done(lambda: None)
            assert "no broker answers" in get(f"{monitor.url}/ready").json()["reason"]
            scrape = Scrape(monitor.url)
    assert (scrape("job_query_running", query="shop"), scrape("job_query_failures_total")) == (0, 1)


def test_verdicts_count_from_the_jobs_start_and_no_record_adds_a_series(broker, registry, topic):
    class Positive(Validator):
        def check(self, payment):
            return PASS

    def publish(*pairs):
        rows = [{"id": "1", "check": check, "result": result} for check, result in pairs]
        values = [frame(schemas.VERDICT, row, ids[plan.topics.verdicts]) for row in rows]
        produce(broker.address, plan.topics.verdicts, [(b"1", value) for value in (*values, b"not avro", None)])

    app = App(topic, bootstrap_servers=broker.address, registry_url=registry.url)
    app.validate(topic, id="id", validators=[Positive()], schema=PAYMENT, into=f"{topic}-status")
    (plan, _), ids = app._prepare()
    publish(("positive", "ERROR"))
    tally = VerdictMetrics(plan, registry.connection)
    for _ in range(2):
        publish(("positive", "PASS"), ("positive", "FAIL"), ("positive", "PASS"), ("another_apps", "FAIL"))
        produce(broker.address, plan.topics.dead_letters, [(b"k", b"letter")])
        tally.catch_up()
    verdicts, _, letters = tally.families()
    assert {each.labels["result"]: each.value for each in verdicts.samples} == {
        "PASS": 4,
        "WARN": 0,
        "FAIL": 2,
        "ERROR": 0,
    }
    assert (len(verdicts.samples), letters.samples[0].value) == (4, 2)


@pytest.mark.slow
def test_a_running_job_counts_its_verdicts_by_check(spark, broker, registry, topic, tmp_path, monkeypatch):
    class Positive(Validator):
        def check(self, payment):
            return PASS if payment.amount > 0 else fail("negative")

    class ById(TwiceAtMost):
        name, key = "twice_at_most", "id"

    def counted():
        assert not running.done(), running.result()
        with suppress(httpx.TransportError):
            scrape = Scrape(url)
            totals = [scrape(f"job_{name}_total") for name in ("verdicts", "statuses", "dead_letters")]
            return totals == [6, 3, 1] and scrape("job_input_rows_total") and scrape

    url, checkpoint = f"http://127.0.0.1:{free_port()}", tmp_path / "checkpoint"
    monkeypatch.setenv("EMBERLOG_METRICS_LISTENER", url.removeprefix("http://"))
    places = {"bootstrap_servers": broker.address, "registry_url": registry.url, "checkpoint": checkpoint}
    app = App(topic, spark=spark, buckets=1, **places)
    app.validate(topic, id="id", validators=[Positive(), ById()], schema=PAYMENT, into=f"{topic}-status").prepare()
    id = RegistryClient(registry.connection).register(f"{topic}-value", json.dumps(PAYMENT))
    values = [frame(PAYMENT, {"id": str(amount), "amount": amount}, id) for amount in (1, 2, -1)]
    produce(broker.address, topic, [(b"k", value) for value in (*values, b"not avro")])
    with ThreadPoolExecutor() as pool:
        running = pool.submit(app.run)
        try:
            scrape = wait_for(counted, 240)
            wait_for(lambda: get(f"{url}/ready").status_code == 200)
        finally:
            with suppress(EmberlogError):  # a later claim stops the driver
                (ownership := Ownership(topic, Connection(broker.address))).claim(ownership.owner(), None)
    verdicts = {
        each.labels["result"]: each.value
        for each in scrape.samples("job_verdicts_total")
        if each.labels["check"] == "positive"
    }
    assert verdicts == {"PASS": 2, "FAIL": 1, "WARN": 0, "ERROR": 0}
    assert scrape("job_verdicts_total", check="positive") == 3
    assert scrape("job_statuses_total", status="FAILED") == 1
    assert scrape("job_input_rows_total", query=topic) == 5  # with the batch's note
    assert scrape("job_batch_duration_seconds_count") == 1
    assert 0 < scrape("job_check_seconds_total", check="positive") < 1
    assert scrape("job_check_state_bytes", check="twice_at_most") > 0
    scrape.assert_documented("job")
    assert checkpoint.stat().st_mode & 0o777 == 0o700
