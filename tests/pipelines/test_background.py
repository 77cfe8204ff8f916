"""`App.start`, and the kinds of Spark and of checkpoint that an App takes."""

import threading
from types import SimpleNamespace

import pyspark
import pytest

from emberlog import App, EmberlogError
from emberlog_common.kafka.client.errors import BrokerUnavailableError
from emberlog_common.kafka.connection import Connection
from emberlog_connectors.datasource import EmberlogSource
from emberlog_connectors.spark.running import Supervised, supervise
from emberlog_connectors.spark_internals.checkpoint_files import CheckpointFiles
from emberlog_pipelines.runtime.background import AppRun
from emberlog_pipelines.runtime.ownership import Ownership
from tests.support.site import kinds
from tests.support.waiting import free_port, wait_for


def running(start):
    def work(stop, queries):
        queries.append(Supervised("shop", start, max_restarts=1))
        supervise(queries, stop, lambda: None)

    return AppRun("shop", work)


def test_the_status_follows_the_query():
    query = SimpleNamespace(isActive=True, lastProgress=None, status={"message": "Getting offsets"})
    may_stop = threading.Event()
    query.stop = may_stop.wait
    run = running(lambda: query)
    assert (run.status, run.wait(0)) == ("starting", False)
    query.status["message"] = "Waiting for data to arrive"
    wait_for(lambda: run.status == "running")
    threading.Thread(target=run.stop).start()
    wait_for(lambda: run.status == "stopping")
    may_stop.set()
    assert (run.wait(), repr(run), run.error) == (True, "<shop: stopped>", None)


def test_a_later_failure_is_said_and_raised_by_wait(capsys):
    def start():
        raise BrokerUnavailableError("no broker answers")

    run = running(start)
    assert repr(run) == "<shop: restarting: BrokerUnavailableError: no broker answers>"
    with pytest.raises(EmberlogError, match=r"shop stopped: .*no broker answers") as failure:
        run.wait()
    run.stop()
    assert (run.status, run.error) == ("failed", failure.value)
    assert "error: shop has ended" in capsys.readouterr().err


def test_start_raises_a_failure_however_long_the_app_takes_to_wind_down(monkeypatch):
    def start():
        raise BrokerUnavailableError("no broker answers")

    def work(stop, queries):
        queries.append(Supervised("shop", start, max_restarts=0))
        try:
            supervise(queries, stop, lambda: None)
        finally:
            seen = len(polls)
            wait_for(lambda: len(polls) > seen + 1, timeout=5)

    polls, wait = [], AppRun.wait
    monkeypatch.setattr(AppRun, "wait", lambda run, timeout: polls.append(timeout) or wait(run, timeout))
    with pytest.raises(EmberlogError, match="shop stopped"):
        AppRun("shop", work)


@pytest.mark.slow
def test_a_notebooks_cell_runs_again_with_other_validators(site, spark):
    Limit, Even, _ = kinds(site.name)
    listener, partitions = f"127.0.0.1:{free_port()}", spark.conf.get("spark.sql.shuffle.partitions")
    first = site.app(Limit(), metrics_listener=listener).start()
    try:
        assert spark.conf.get("spark.sql.shuffle.partitions") == partitions
        site.send(("1", "a", 7))
        wait_for(lambda: first.wait(0) or (site.statuses() and first.status == "running"))
        second = site.app(Limit(), Even(), metrics_listener=listener).start()
        assert first.status == "stopped"
        site.send(("2", "a", 5))
        wait_for(lambda: second.wait(0) or len(site.statuses()) == 2)
        assert site.statuses() == [("1",), ("2", "limit", "odd")]
    finally:
        other = Ownership(site.name, Connection(site.address))
        other.claim(other.owner(), None)
    with pytest.raises(EmberlogError, match="this one is fenced"):
        second.wait(60)
    assert [query.name for query in spark.streams.active if query.name == site.name] == []
    Limit.key = "id"
    with pytest.raises(EmberlogError, match="its key was account and is now id"):
        site.app(Limit()).start()


@pytest.mark.parametrize("folder", ["hdfs:/x", "dbfs:/x", "file:/x", "hdfs://node:8020/x", "s3a://bucket/x"])
def test_a_checkpoints_url_is_kept_as_given(folder, monkeypatch):
    monkeypatch.setenv("EMBERLOG_CHECKPOINTS", folder)
    assert (App("shop", checkpoint=folder).checkpoint, App("shop").checkpoint) == (folder, f"{folder}/shop")


def test_a_checkpoints_path_is_made_absolute(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert App("shop", checkpoint="runs/12:/x").checkpoint == f"{tmp_path}/runs/12:/x"


@pytest.mark.parametrize("location", ["hdfs:/x", "dbfs:/x"])
def test_a_store_that_spark_lacks_is_refused_in_one_line(spark, location):
    with pytest.raises(EmberlogError, match=rf"^the checkpoint {location} can't be used: .*\b{location[:4]}\b.*$"):
        CheckpointFiles(spark, location)


@pytest.mark.parametrize("method", ["run", "start"])
def test_an_old_spark_and_spark_connect_are_refused_before_any_server_is_asked(method, monkeypatch):
    nowhere = f"127.0.0.1:{free_port()}"
    app = App("shop", bootstrap_servers=nowhere, registry_url=f"http://{nowhere}")
    app.validate("orders", id="id", validators=[kinds("shop")[1]()], into="status")
    monkeypatch.setenv("SPARK_REMOTE", f"sc://{nowhere}")
    with pytest.raises(EmberlogError, match="an App can't run under Spark Connect, because"):
        getattr(app, method)()
    monkeypatch.setattr(pyspark, "__version__", "4.1.4")
    for use in (getattr(app, method), lambda: EmberlogSource({})):
        with pytest.raises(EmberlogError, match=r"needs Spark 4\.2 or later, and this is 4\.1\.4"):
            use()
