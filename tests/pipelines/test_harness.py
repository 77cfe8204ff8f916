import subprocess
import sys
from dataclasses import dataclass
from datetime import datetime, timedelta

import pytest
from pyspark.sql import functions as F

from emberlog import PASS, App, ColumnValidator, EmberlogError, Lookup, Validator, fail
from emberlog.project import write_template
from emberlog.testing import Harness, Outcome
from tests.support.payments import PAYMENT, Count, Credit, PerShop, Positive, TwiceAtMost, payment


def test_state_time_and_feeds():
    harness = Harness([TwiceAtMost(), Credit()], schema=PAYMENT)
    harness.send("top-ups", {"id": "t", "account": "a", "amount": 3})
    assert [each.status for each in harness.check_all([payment(1)] * 3)] == ["VALIDATED", "VALIDATED", "FAILED"]
    harness.advance(timedelta(hours=2))
    assert harness.check(payment(1, 2)) == Outcome("FAILED", {"credit": "no_credit"})


def test_state_can_be_read_and_is_a_copy():
    harness = Harness([TwiceAtMost(), PerShop(), Credit(), Positive()], schema=PAYMENT)
    harness.send("top-ups", {"id": "t", "account": "a", "amount": 9})
    harness.check_all([payment(1, 2), payment(2, 3)])
    assert (harness.state("twice_at_most", "a"), harness.state("per_shop", 1)) == (Count(2), Count(2))
    assert harness.state("twice_at_most", "nobody") is None
    harness.state("credit", "a").paid["1"].clear()
    account = harness.state("credit", "a")
    assert (account.balance, account.paid["1"], "2" in account.paid) == (4, [2, 3], False)
    harness.advance(timedelta(minutes=61))
    assert harness.state("twice_at_most", "a") is None
    with pytest.raises(EmberlogError, match="no validator named positive has state; those that do: twice_at_most, per"):
        harness.state("positive", "a")
    for key in (None, 2**70, ("a", 1)):
        with pytest.raises(EmberlogError, match="can't have state"):
            harness.state("credit", key)


def test_an_app_brings_its_id_and_its_format():
    app = App("csv").validate(
        "in", id="id", validators=[Positive()], into="out", format="csv", schema="id string, amount int"
    )
    outcomes = Harness(app).check_all({"id": "1", "amount": amount} for amount in (-1, -1, 2))
    assert [each.status for each in outcomes] == ["FAILED", "REPEAT", "DEAD_LETTER"]
    assert outcomes[0].details == {"positive": "-1"}


def test_a_schema_that_only_an_import_could_register():
    fields = [{"name": "id", "type": "string", "default": None}, {"name": "amount", "type": "int"}]
    harness = Harness([Positive()], schema={"type": "record", "name": "Loose", "fields": fields})
    assert harness.check({"id": "1", "amount": -1}).status == "FAILED"


def test_a_lookup_and_a_list_of_columns():
    class Embargo(Validator):
        embargoes = Lookup("embargoes", format="string")

        def check(self, order):
            embargo = self.embargoes.get(order.country)
            return fail(embargo.value) if embargo else PASS

    harness = Harness([Embargo()], schema="country string")
    with pytest.raises(EmberlogError, match="a dict of its fields, which are value"):
        harness.send("embargoes", "sunk", key="Atlantis")
    harness.send("embargoes", {"value": "sunk"}, key="Atlantis")
    assert harness.check({"country": "Atlantis"}).reasons == {"embargo": "sunk"}
    harness.send("embargoes", None, key="Atlantis")
    assert harness.check({"country": "Atlantis"}) == Outcome("VALIDATED")


@pytest.mark.parametrize(("change", "message"), [({"amount": "many"}, "amount"), ({"amuont": 1}, "amuont")])
def test_a_record_that_does_not_fit_is_refused(change, message):
    with pytest.raises(EmberlogError, match=f"does not fit the schema.*{message}"):
        Harness([Positive()], schema=PAYMENT).check(payment(1) | change)


def test_the_log_time_needs_a_zone():
    with pytest.raises(EmberlogError, match="now needs a time zone"):
        Harness([Positive()], schema=PAYMENT, now=datetime.fromisoformat("2024-01-01"))


@pytest.mark.parametrize("kind", [{"frozen": True}, {"slots": True}])
def test_a_validator_may_be_any_dataclass(kind, monkeypatch):
    @dataclass(**kind)
    class Limit(Validator):
        most: int = 5

        def check(self, payment):
            return PASS if payment.amount <= self.most else fail("over")

    monkeypatch.setenv("EMBERLOG_VALIDATOR_LIMIT_MOST", "1")
    assert Harness([Limit()], schema=PAYMENT).check(payment(1, 2)).reasons == {"limit": "over"}


def test_only_a_column_validator_needs_spark(spark):
    class Odd(ColumnValidator):
        def check(self, payment):
            return F.when(
                6 / payment["amount"] == 2, F.struct(F.lit("odd").alias("reason"), payment["amount"].alias("detail"))
            )

    with pytest.raises(EmberlogError, match="Odd is a Spark expression"):
        Harness([Odd()], schema=PAYMENT)
    outcomes = Harness([Odd()], schema=PAYMENT, spark=spark).check_all([payment(1, 2), payment(2, 3), payment(3, 0)])
    assert [each.details for each in outcomes[:2]] == [{}, {"odd": "3"}]
    assert outcomes[2] == Outcome("ERROR", {"odd": "SparkException"})


def test_the_project_from_init_passes_its_tests_with_no_java(tmp_path):
    subprocess.run([sys.executable, "-m", "emberlog", "init", tmp_path / "new"], check=True)
    tested = subprocess.run(
        [sys.executable, "-m", "pytest"], cwd=tmp_path / "new", env={}, capture_output=True, text=True
    )
    assert "2 passed" in tested.stdout, tested.stdout
    again = subprocess.run([sys.executable, "-m", "emberlog", "init", tmp_path / "new"], capture_output=True, text=True)
    assert (again.returncode, "exists already" in again.stderr) == (1, True)


def test_the_job_from_init_gives_a_mistake_in_one_line(tmp_path):
    write_template(tmp_path)
    wrong = {"EMBERLOG_BOOTSTRAP_SERVERS": "nonsense"}
    job = subprocess.run([sys.executable, "job.py"], cwd=tmp_path, env=wrong, capture_output=True, text=True)
    assert job.stderr.splitlines()[1:] == ["error: a broker's address is HOST:PORT, not 'nonsense'"]
    assert job.returncode == 1


def test_a_json_property_may_have_any_name():
    class Browser(Validator):
        def check(self, visit):
            return fail(getattr(visit, "user-agent"), getattr(visit, "$schema"))

    properties = {name: {"type": "string"} for name in ("$schema", "user-agent", "ev.code")}
    harness = Harness([Browser()], schema={"type": "object", "properties": properties}, id="ev.code")
    outcome = harness.check({"$schema": "v1", "user-agent": "curl", "ev.code": "e"})
    assert (outcome.id, outcome.reasons, outcome.details) == ("e", {"browser": "curl"}, {"browser": "v1"})
    with pytest.raises(EmberlogError, match="does not fit the schema"):
        harness.check({"user-agent": 7})


def test_a_harness_leaves_the_process_alone_and_passes_over_other_validators_settings(tmp_path, monkeypatch):
    (config := tmp_path / "app.toml").write_text("[validators.elsewhere]\nlimit = 1")
    monkeypatch.setenv("EMBERLOG_CONFIG", str(config))
    monkeypatch.setattr(sys, "excepthook", sys.__excepthook__)
    assert Harness([Positive()], schema=PAYMENT).check(payment(1)).status == "VALIDATED"
    assert sys.excepthook is sys.__excepthook__
