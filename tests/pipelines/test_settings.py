from __future__ import annotations

from datetime import timedelta
from decimal import Decimal
from pathlib import Path

import pytest

from emberlog import EmberlogError
from emberlog_pipelines.planning.settings import AppSettings, Config
from tests.support.payments import TwiceAtMost


class Velocity(TwiceAtMost):
    limit: Decimal = Decimal(20)
    countries: frozenset[str] = frozenset()
    model: Path = Path("model.bin")


@pytest.fixture
def config(tmp_path):
    def config(text):
        (tmp_path / "app.toml").write_text(text)
        return Config(tmp_path / "app.toml")

    return config


def test_an_argument_goes_before_the_environment_and_that_before_the_file(config, monkeypatch):
    for name in ("BUCKETS", "MAX_RESTARTS"):
        monkeypatch.setenv(f"EMBERLOG_{name}", "2")
    settings = config("[app]\nbuckets = 1\nmax_restarts = 1\nrebuild = true").app_settings({"buckets": 3})
    assert (settings.buckets, settings.max_restarts, settings.rebuild) == (3, 2, True)


def test_a_validators_annotated_attributes_are_its_settings(config, monkeypatch):
    monkeypatch.setenv("EMBERLOG_VALIDATOR_VELOCITY_COUNTRIES", '["Atlantis"]')
    text = '[validators.velocity]\nlimit = 2.5\ncountries = []\nmodel = "new.bin"\nttl = "P1D"\nseverity = "warning"'
    original = Velocity()
    (set_up,) = config(text).configured([original])
    assert (set_up.limit, set_up.countries, set_up.model) == (Decimal("2.5"), {"Atlantis"}, Path("new.bin"))
    assert (set_up.ttl, set_up.severity, original.limit) == (timedelta(days=1), "warning", 20)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[app]\nbucket = 1", "app.bucket is unknown; the nearest is buckets"),
        ("[app]\nbuckets = 0", "app.buckets: Expected `int` >= 1"),
        ("[validators.velocty]", "the nearest is velocity"),
        ("[validators.velocity]\nkey = 'shop'", "validators.velocity.key is unknown"),
        ("[validators.velocity]\nlimit = 'many'", "validators.velocity.limit: Invalid decimal"),
        ("app = 1", "app must be a table"),
        ("[app", "app.toml: "),
    ],
)
def test_a_wrong_setting_is_named(config, text, message):
    with pytest.raises(EmberlogError, match=message):
        (config(text).app_settings({}), config(text).configured([Velocity()]))


def test_the_commented_settings_are_the_defaults():
    assert Config(Path(__file__).parents[2] / "conf/app.toml").app_settings({}) == AppSettings()
