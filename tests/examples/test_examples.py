import json
import runpy
from pathlib import Path

import pytest

from emberlog import App
from emberlog_broker.server.running import BrokerThread
from emberlog_common.kafka.connection import Connection
from emberlog_registry.server import RegistryThread
from tests.support.commands import Commands
from tests.support.confluent import produce

EXAMPLES = Path(__file__).parents[2] / "examples"


class Example:
    """Each run is a new App on one checkpoint, as when a job is started again."""

    def __init__(self, file, function, **settings):
        self._define, self._settings = runpy.run_path(str(EXAMPLES / file))[function], settings
        self._name, self._broker = function, settings["bootstrap_servers"]
        self._app().prepare()

    def send(self, topic, *values, key=None):
        produce(self._broker, topic, [(key, value and json.dumps(value)) for value in values])

    def run(self, output):
        self._app().run(once=True, quiet=True)
        options = ("--exit", "--decode", "--registry-url", self._settings["registry_url"])
        lines = Commands(self._broker).json_lines("consume", output, *options)
        return sorted(((line["key"], *line["value"].values()) for line in lines), key=str)

    def _app(self):
        return self._define(App(self._name, **self._settings))


@pytest.fixture
def example(spark, tmp_path):
    """The examples name their topics, so each has a broker of its own."""
    listen = {"log.dirs": str(tmp_path / "data"), "listeners": "PLAINTEXT://127.0.0.1:0"}
    with BrokerThread(listen) as broker, RegistryThread(Connection(broker.address)) as registry:
        settings = {"bootstrap_servers": broker.address, "registry_url": registry.url, "checkpoint": tmp_path / "job"}
        yield lambda file, function: Example(file, function, spark=spark, buckets=1, **settings)


def at(time):
    return f"2024-06-01T12:{time}+00:00"


@pytest.mark.slow
def test_page_views_are_counted_once_their_minute_is_over(example):
    job = example("page_views.py", "count_views")
    views = [("/", "00:05"), ("/a", "00:59"), ("/", "01:00"), ("/", "00:30"), ("/", "01:40")]
    job.send("page-views", *({"page": page, "at": at(time)} for page, time in views))
    first_minute = [("/", "/", at("00:00"), 2), ("/a", "/a", at("00:00"), 1)]
    assert job.run("page-view-counts") == first_minute

    job.send("page-views", {"page": "/", "at": at("00:01")}, {"page": "/", "at": at("05:00")})  # the first is too late
    assert job.run("page-view-counts") == sorted([*first_minute, ("/", "/", at("01:00"), 2)])


@pytest.mark.slow
def test_a_click_meets_its_impression_whichever_comes_first(example):
    job = example("ad_clicks.py", "match_clicks")
    job.send("impressions", {"id": "1", "ad": "tea", "shown_at": at("00:00")})
    job.send("clicks", {"impression": "2", "clicked_at": at("00:30")})
    assert job.run("ad-clicks") == []

    job.send("impressions", {"id": "2", "ad": "jam", "shown_at": at("00:10")})
    job.send("clicks", {"impression": "1", "clicked_at": at("10:00")}, {"impression": "1", "clicked_at": at("10:01")})
    assert job.run("ad-clicks") == [("jam", "jam", "2", 20), ("tea", "tea", "1", 600)]


@pytest.mark.slow
def test_a_reading_gets_its_sensors_latest_room(example):
    job = example("sensor_rooms.py", "locate_readings")
    job.send("sensors", {"room": "hall"}, {"room": "attic"}, key="moved")
    job.send("sensors", {"room": "hall"}, None, key="deleted")
    job.send("readings", {"sensor": "moved", "celsius": 30.5}, {"sensor": "deleted", "celsius": 1})
    assert job.run("room-readings") == [("deleted", "deleted", 1.0, None), ("moved", "moved", 30.5, "attic")]
