import re
from pathlib import Path

import pytest

from emberlog_broker.settings.broker_table import BROKER_SETTINGS
from emberlog_broker.settings.listeners import Endpoint, advertised, listeners
from emberlog_broker.settings.resolution import BrokerSettings
from emberlog_broker.settings.topic_table import TOPIC_SETTINGS
from emberlog_common.errors import SettingError
from emberlog_common.properties import parse_properties, read_properties

ROOT = Path(__file__).parents[3]


def test_properties_are_read_as_java_reads_them():
    text = (
        "# note\n! note\n a = 1\nb:2\nc 3\nlist=x,\\\n    y\r\nd\\=e=\\u00e9\\t\\\\\nempty\nurl=A://h:1 # kept\na=4\\"
    )
    assert parse_properties(text) == {
        "a": "4",
        "b": "2",
        "c": "3",
        "list": "x,y",
        "d=e": "é\t\\",
        "empty": "",
        "url": "A://h:1 # kept",
    }


@pytest.mark.parametrize(
    ("static", "expected"),
    [
        ({}, 7 * 24 * 3_600_000),
        ({"log.retention.hours": "1"}, 3_600_000),
        ({"log.retention.hours": "1", "log.retention.minutes": "2"}, 120_000),
        ({"log.retention.hours": "1", "log.retention.minutes": "2", "log.retention.ms": "3"}, 3),
        ({"log.retention.hours": "-1"}, -1),
    ],
)
def test_the_finest_unit_wins_and_the_topic_wins_over_all(static, expected):
    settings = BrokerSettings(static)
    assert settings.for_topic({})["retention.ms"] == expected
    assert settings.for_topic({"retention.ms": "9"})["retention.ms"] == 9


def test_older_names_stand_in():
    settings = BrokerSettings({"broker.id": "5", "log.dir": "old"})
    assert (settings["node.id"], settings["log.dirs"]) == (5, ("old",))
    assert BrokerSettings({"log.dir": "old", "log.dirs": "new"})["log.dirs"] == ("new",)


@pytest.mark.parametrize(
    ("static", "message"),
    [
        ({"num.partitions": "1_0"}, "'1_0' for num.partitions: expected a whole number"),
        ({"num.partitions": "0"}, "the least allowed is 1"),
        ({"log.segment.bytes": str(2**31)}, "the most allowed is 2147483647"),
        ({"log.cleaner.min.cleanable.ratio": "nan"}, "expected a number"),
        ({"delete.topic.enable": "yes"}, "expected true or false"),
        ({"log.cleanup.policy": "compact,shred"}, "expected one of compact, delete"),
        ({"node.id": "1", "broker.id": "2"}, "differ"),
        ({"log.dirs": ""}, "log.dirs is empty"),
        ({"listeners": "localhost:9092"}, "expected the form PLAINTEXT://"),
        ({"listeners": "PLAINTEXT://:70000"}, "expected the form PLAINTEXT://"),
        ({"listeners": "INSIDE://:9093"}, "needs INSIDE:PROTOCOL in listener.security.protocol.map"),
        ({"listener.security.protocol.map": "PLAINTEXT:TLS"}, "one of PLAINTEXT, SSL, SASL_PLAINTEXT, SASL_SSL"),
        ({"listener.name.insde.ssl.client.auth": "required"}, "for a listener that is not in listeners"),
        ({"advertised.listeners": "OTHER://localhost:1"}, "OTHER, which is not in listeners"),
    ],
)
def test_a_bad_value_is_named(static, message):
    with pytest.raises(SettingError, match=message):
        listeners(BrokerSettings(static))


def test_a_misspelt_topic_setting_gets_the_nearest_name():
    with pytest.raises(SettingError, match=r"did you mean retention\.ms"):
        BrokerSettings({}).for_topic({"retension.ms": "1"})


def test_the_default_listener_is_loopback_and_a_wildcard_is_never_advertised():
    assert listeners(BrokerSettings({})) == {"PLAINTEXT": ("127.0.0.1", 9092)}
    assert str(listeners(BrokerSettings({"listeners": "plaintext://[::1]:1"}))["PLAINTEXT"]) == "[::1]:1"
    assert advertised(BrokerSettings({}), "PLAINTEXT", Endpoint("0.0.0.0", 7)).host not in ("", "0.0.0.0")


def test_the_sample_file_shows_the_true_defaults():
    path = ROOT / "conf/broker.properties"
    shown = read_properties(path) | dict(re.findall(r"^#([a-z.]+)=(.*)$", path.read_text(), re.MULTILINE))
    examples = {"advertised.listeners"}
    assert len(shown) > 15
    for name in shown.keys() - examples:
        assert BROKER_SETTINGS[name].parse(shown[name]) == BROKER_SETTINGS[name].default, name


def test_every_setting_is_documented():
    docs = "".join(path.read_text() for path in (ROOT / "docs").glob("*/*.md"))
    assert [name for name in BROKER_SETTINGS | TOPIC_SETTINGS if f"`{name}`" not in docs] == []
