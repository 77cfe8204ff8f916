"""Suites as validators, with no JVM."""

import json
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import date
from decimal import Decimal

import great_expectations as gx
import pyarrow as pa
import pytest
from great_expectations import expectations as E
from great_expectations.data_context.data_context.context_factory import project_manager
from great_expectations.expectations.row_conditions import Column

from emberlog import EmberlogError, ExpectationValidator
from emberlog.testing import Harness
from emberlog_pipelines.api.records import to_frame

SCHEMA = "amount long, price decimal(9, 2), note string, day date, to struct<country: string>"
POSITIVE = E.ExpectColumnValuesToBeBetween(column="amount", min_value=1)
SMALL_MEAN = E.ExpectColumnMeanToBeBetween(column="amount", max_value=10)
BETWEEN = "expect_column_values_to_be_between"


def outcomes(suite, records, **settings):
    return Harness([ExpectationValidator(suite, **settings)], schema=SCHEMA).check_all(records)


def statuses(suite, field, values, **settings):
    return [outcome.status for outcome in outcomes(suite, [{field: value} for value in values], **settings)]


def audit_of(expectations, **settings):
    record = pa.struct([("amount", pa.int64()), ("note", pa.string())])
    part = ExpectationValidator(expectations, **settings).parts(False, record)[-1]
    return lambda *rows: part.audit(to_frame(pa.array(rows, record)))[0][1]


def test_a_verdict_names_every_expectation_that_the_row_failed():
    known = E.ExpectColumnValuesToBeInSet(column="to.country", value_set=["NO"], description="we ship there")
    records = [{"amount": 0}, {"amount": 1, "to": {"country": "NO"}}, {"amount": 0, "to": {"country": "SE"}}]
    one, none, both = outcomes(gx.ExpectationSuite("Payments v2", [POSITIVE.copy(), known]), records)
    assert (one.status, one.reasons) == ("FAILED", {"Payments_v2": BETWEEN})
    assert one.details == {"Payments_v2": "amount: min_value=1.0"}
    assert none.status == "VALIDATED"
    assert both.details["Payments_v2"] == (
        f"{BETWEEN}: amount: min_value=1.0; expect_column_values_to_be_in_set: to.country: we ship there"
    )


def test_more_than_200_failing_rows_are_all_caught():
    amounts = [0] * 432 + [1] * 68
    assert statuses([POSITIVE], "amount", amounts) == ["FAILED"] * 432 + ["VALIDATED"] * 68


def test_a_suites_file_judges_as_its_objects_do(tmp_path):
    expectations = [
        E.ExpectColumnValuesToBeInSet(column="day", value_set=[date(2024, 6, 1)]),
        E.ExpectColumnValuesToBeBetween(column="price", min_value={"$PARAMETER": "lowest"}),
        E.ExpectColumnValuesToNotBeNull(column="note", row_condition=Column("amount") > 5),
    ]
    suite = gx.ExpectationSuite("saved", expectations, suite_parameters={"lowest": 0.01})
    (tmp_path / "suite.json").write_text(json.dumps(suite.to_json_dict()))
    good = [{"day": date(2024, 6, 1)}, {"price": Decimal("0.01")}, {"amount": 5}, {"amount": 6, "note": ""}]
    bad = [{"day": date(2024, 6, 2)}, {"price": Decimal(0)}, {"amount": 6}]
    found = outcomes(tmp_path / "suite.json", good + bad)
    assert [outcome.status for outcome in found] == ["VALIDATED"] * 4 + ["FAILED"] * 3
    assert found == outcomes(suite, good + bad)


@pytest.mark.parametrize("leniency", [{"severity": "warning"}, {"severity": "info"}, {"mostly": 0.9}])
def test_a_lenient_expectation_only_warns(leniency):
    (outcome,) = outcomes([E.ExpectColumnValuesToBeBetween(column="amount", min_value=1, **leniency)], [{"amount": 0}])
    assert (outcome.status, outcome.reasons) == ("VALIDATED", {"expectations": BETWEEN})


def test_a_row_that_raises_does_not_spoil_the_others():
    is_list = E.ExpectColumnValuesToMatchJsonSchema(column="note", json_schema={"type": "array"})
    assert statuses([is_list], "note", ["[]", "{", "{}", None]) == ["VALIDATED", "ERROR", "FAILED", "VALIDATED"]


def test_a_row_that_raises_is_left_out_of_the_batchs_result():
    is_list = E.ExpectColumnValuesToMatchJsonSchema(column="note", json_schema={"type": "array"})
    assert statuses([is_list], "note", ["[]", "[" * 50_000], on_failure="stop") == ["VALIDATED", "ERROR"]
    assert statuses([is_list], "note", ["{"], on_failure="stop") == ["ERROR"]


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize(
    "condition",
    [
        {"row_condition": "note IS NOT NULL", "condition_parser": "spark"},
        {"row_condition": "note IS NOT NULL"},
        {"row_condition": "note != 'b'", "condition_parser": "spark"},  # pandas would choose a null too
        {"row_condition": "note.notnull()", "condition_parser": "pandas"},
    ],
)
def test_a_row_condition_may_be_text_in_either_dialect(condition):
    suite = [
        E.ExpectColumnValuesToBeBetween(column="amount", min_value=1, **condition),
        E.ExpectColumnMeanToBeBetween(column="amount", min_value=5, **condition),
    ]
    records = [{"amount": 0, "note": "a"}, {"amount": 0}, {"amount": 10, "note": "a"}]
    assert [outcome.status for outcome in outcomes(suite, records)] == ["FAILED", "VALIDATED", "VALIDATED"]
    assert statuses(suite, "amount", [0]) == ["VALIDATED"]
    assert [result["success"] for result in audit_of(suite)(*records)["results"]] == [False, True]


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize(
    ("condition", "message"),
    [
        ("nope IS NULL", "names the column nope"),
        ("soundex(note) = 'A'", r"can't use SOUNDEX\(note\)"),
        ("amount IS (", "not valid in Spark's SQL"),
        ("length(note)", "not true or false"),
    ],
)
def test_a_wrong_row_condition_is_refused_at_start_up(condition, message):
    with pytest.raises(EmberlogError, match=message):
        outcomes([E.ExpectColumnValuesToNotBeNull(column="note", row_condition=condition)], [])


def test_a_null_beside_a_long_number_does_not_round_it():
    exactly = E.ExpectColumnValuesToBeInSet(column="amount", value_set=[2**53 + 1])
    assert statuses([exactly], "amount", [2**53 + 1, 2**53, None]) == ["VALIDATED", "FAILED", "VALIDATED"]


def test_what_depends_on_other_rows_judges_the_batch_and_no_row():
    unique = E.ExpectColumnValuesToBeUnique(column="amount")
    assert statuses([unique], "amount", [1, 1]) == ["VALIDATED"] * 2
    (result,) = audit_of([unique])({"amount": 1}, {"amount": 1}, {"amount": 2})["results"]
    assert (result["success"], json.loads(result["result"])["unexpected_count"]) == (False, 2)


def test_a_batch_is_warned_of_or_stopped(caplog):
    record = audit_of([POSITIVE, SMALL_MEAN])({"amount": 10}, {"amount": 30}, {})
    assert (record["success"], record["records"]) == (False, 3)
    assert [result["success"] for result in record["results"]] == [True, False]
    assert "expect_column_mean_to_be_between (amount: max_value=10.0) failed, observing 20.0" in caplog.text
    with pytest.raises(EmberlogError, match=r"mean_to_be_between .* observing 20\.0, in a micro-batch of 2 records"):
        statuses([SMALL_MEAN], "amount", [10, 30], on_failure="stop")
    with pytest.raises(EmberlogError, match="failed on 1 records"):
        statuses([POSITIVE], "amount", [0, 1], on_failure="stop")
    lenient = E.ExpectColumnMeanToBeBetween(column="amount", max_value=10, severity="warning")
    assert statuses([lenient], "amount", [30], on_failure="stop") == ["VALIDATED"]


def test_statistics_pass_over_null_integers():
    halves = {"bins": [0, 2, 4], "weights": [0.5, 0.5]}
    suite = [
        E.ExpectColumnKLDivergenceToBeLessThan(column="amount", partition_object=halves, threshold=0.1),
        E.ExpectColumnMedianToBeBetween(column="amount", min_value=2, max_value=2),
        E.ExpectColumnValuesToBeIncreasing(column="amount"),
    ]
    assert audit_of(suite)({"amount": 1}, {}, {"amount": 3})["success"]


def test_the_first_and_last_date_pass_over_a_null():
    suite = [
        E.ExpectColumnMinToBeBetween(column="day", min_value="2024-01-01"),
        E.ExpectColumnMaxToBeBetween(column="day", max_value="2025-01-01"),
    ]
    assert statuses(suite, "day", [date(2024, 6, 1), None], on_failure="stop") == ["VALIDATED"] * 2


def test_results_are_small_and_the_same_on_a_replay():
    audit = audit_of([E.ExpectColumnDistinctValuesToContainSet(column="note", value_set=["x"]), SMALL_MEAN])
    rows = [{"note": f"{number}" * 500} for number in range(2000)]
    assert len(json.dumps(audit(*rows), allow_nan=False)) < 20_000
    assert audit(*rows) == audit(*rows)


def test_lists_inside_lists_do_not_make_a_result_large():
    cubes = pa.array([{"cube": [[["x" * 200] * 20] * 20] * 20}] * 3)
    audit = ExpectationValidator([E.ExpectColumnValuesToBeNull(column="cube", mostly=0.5)]).parts(False, cubes.type)[-1]
    ((_, record),) = audit.audit(to_frame(cubes))
    assert json.loads(record["results"][0]["result"])["unexpected_count"] == 3
    assert len(json.dumps(record)) < 30_000


def test_no_batch_is_cached_or_seen_by_another_query():
    audit = audit_of([SMALL_MEAN])

    def observed(amount):
        return json.loads(audit({"amount": amount})["results"][0]["result"])["observed_value"]

    with ThreadPoolExecutor(4) as queries:
        assert list(queries.map(observed, range(40))) == list(range(40))


def test_nothing_is_sent_or_printed_and_the_users_context_stays(monkeypatch, capfd):
    context, attempts = gx.get_context(mode="ephemeral"), []
    monkeypatch.setattr(socket, "getaddrinfo", lambda *address, **_: attempts.append(address))
    monkeypatch.setattr(socket.socket, "connect", lambda _, address: attempts.append(address))
    suite = context.suites.add(gx.ExpectationSuite("stored", [POSITIVE.copy(), SMALL_MEAN.copy()]))
    assert statuses(suite, "amount", [0]) == ["FAILED"]
    assert project_manager.get_current_project() is context
    assert not attempts
    assert capfd.readouterr() == ("", "")


def test_great_expectations_is_imported_only_when_used():
    report = "print('great_expectations' in sys.modules)"
    steps = ["import sys, emberlog.cli.main", "emberlog.App", report, "emberlog.ExpectationValidator", report]
    assert subprocess.check_output([sys.executable, "-c", ";".join(steps)], text=True).split() == ["False", "True"]


@pytest.mark.parametrize(
    ("suite", "message"),
    [
        ([E.ExpectColumnValuesToNotBeNull(column="amuont")], "amuont, .* did you mean amount"),
        ([E.ExpectColumnValuesToNotBeNull(column="to")], r"did you mean to\.country"),
        ([E.ExpectColumnValuesToNotBeNull(column="note", row_condition=Column("nope") > 1)], "can't run.*nope"),
        ([E.ExpectColumnValuesToBeBetween(column="note", min_value=1)], "can't run on these records"),
        ([E.ExpectColumnValuesToBeBetween(column="day", min_value=1)], "needs dates or times"),
        ([E.ExpectColumnValuesToMatchRegex(column="note", regex="(")], "unterminated"),
        ([E.ExpectColumnValuesToMatchLikePattern(column="note", like_pattern="a%")], "only for SQL"),
        ([E.ExpectColumnMeanToBeBetween(column="amount", min_value={"$PARAMETER": "low"})], "expectation 1 .*low"),
        ([POSITIVE, "text"], "expectation 2 .* not an expectation"),
        ([], "has no expectations"),
        (POSITIVE, "a list of expectations"),
        ("missing.json", "No such file"),
    ],
)
def test_a_mistake_is_refused_at_start_up(suite, message):
    with pytest.raises(EmberlogError, match=message) as refusal:
        outcomes(suite, [])
    assert "\n" not in str(refusal.value)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("{", "is not JSON"),
        ("[]", "is not a Great Expectations suite"),
        ('{"expectations": [{"type": "expect_miracles", "kwargs": {}}]}', "expectation 1 .*expect_miracles"),
        (json.dumps({"expectations": [{"type": BETWEEN, "kwargs": {"column": "amount"}}]}), "cannot both be None"),
    ],
)
def test_no_expectation_of_a_file_is_dropped_in_silence(tmp_path, content, message):
    (tmp_path / "suite.json").write_text(content)
    with pytest.raises(EmberlogError, match=message):
        ExpectationValidator(tmp_path / "suite.json")
