"""What each kind of rule says of a record, with confluent-kafka's executors as the oracle."""

import sys
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from itertools import product

import pytest

from emberlog import PASS, Contract, EmberlogError, Validator, fail, hold
from emberlog.testing import Harness, Outcome
from tests.support.avro import decimal, map_of, record
from tests.support.contracts import SCHEMAS, contract, payment, rule

in_each_format = pytest.mark.parametrize("kind", SCHEMAS)

SHORT = rule("size(value) < 3", type="CEL_FIELD", tags=["SHORT"])
RAISES = "10 / message.amount > 0"
PAYMENTS = [payment(amount=amount, note=note) for amount, note in product((-1, 0, 5), ("", "é!", "long"))]
AMOUNT_TAGS = {"tags": {"**.amount": ["MONEY"]}}

# A contract, and the first letter of the status of each of the payments.
CASES = {
    "a condition": (contract(rule()), "FFF FFF VVV"),
    "a guard": (contract(rule("message.note != '' ; message.amount > 0")), "VFF VFF VVV"),
    "an empty guard": (contract(rule(" ; message.amount >= 0")), "FFF VVV VVV"),
    "a pattern": (contract(rule("message.note.matches('^[a-z]+$')")), "FFV FFV FFV"),
    "tags in the schema": (contract(SHORT), "VVF VVF VVF"),
    "tags in the metadata": (
        contract(rule("value != 0", type="CEL_FIELD", tags=["MONEY"]), metadata=AMOUNT_TAGS),
        "VVV FFF VVV",
    ),
    "a field's guard": (contract(rule("name == 'note' ; value != ''", type="CEL_FIELD")), "FVV FVV FVV"),
    "two rules": (contract(rule(name="first"), SHORT), "FFF FFF VVF"),
    "a disabled rule": (contract(rule(name="first", disabled=True), SHORT), "VVF VVF VVF"),
    "both sides": (contract(rule(mode="WRITEREAD", onFailure="ERROR,NONE")), "FFF FFF VVV"),
    "no action": (contract(rule(onFailure="NONE")), "VVV VVV VVV"),
    "an action on success": (contract(rule(onSuccess="ERROR", onFailure="NONE")), "VVV VVV FFF"),
    "it raises": (contract(rule(RAISES)), "FFF EEE VVV"),
    "it raises, with no action": (contract(rule(RAISES, onFailure="NONE")), "VVV VVV VVV"),
    "a missing field": (contract(rule("message.fee > 0")), "EEE EEE EEE"),
}


def harness(*rules, kind="AVRO", validators=None, **options):
    return Harness(validators or [Contract()], schema=SCHEMAS[kind], contract=contract(*rules), **options)


@in_each_format
def test_it_stops_what_a_careful_producer_would_not_send(subject, kind, subtests):
    subject.kind = kind
    for name, (given, expected) in CASES.items():
        with subtests.test(name):
            outcomes = Harness([Contract()], schema=SCHEMAS[kind], contract=given).check_all(PAYMENTS)
            assert "".join(each.status[0] for each in outcomes) == expected.replace(" ", "")
            subject.register(*given["ruleSet"]["domainRules"], metadata=given.get("metadata", {}))
            assert subject.accepts(PAYMENTS) == [each.status == "VALIDATED" for each in outcomes]


@in_each_format
def test_where_it_differs_from_confluent_kafka(subject, kind):
    subject.kind = kind
    for given, value, status in [
        (rule("message.amount"), payment(), "ERROR"),
        (rule("name == 'codes' ; value != ''", type="CEL_FIELD"), payment(codes=["a", ""]), "FAILED"),
        (SHORT, payment(paid=False), "VALIDATED"),
    ]:
        subject.register(given)
        assert harness(given, kind=kind).check(value).status == status
        assert subject.accepts([value]) == [status != "VALIDATED"]


@in_each_format
def test_the_verdict_names_each_broken_rule_and_its_version(kind):
    rules = rule(name="mild", onFailure="NONE"), rule(name="positive", doc="Pay something"), SHORT
    check = harness(*rules, kind=kind).check
    assert check(payment()) == Outcome("VALIDATED")
    assert check(payment(amount=0)).details == {"contract": "Pay something (version 1 of records-value)"}
    both = check(payment(amount=0, note="long"))
    assert (both.reasons, both.details["contract"].split("; ")[1]) == (
        {"contract": "positive"},
        "rule: note: size(value) < 3 (version 1 of records-value)",
    )


@pytest.mark.parametrize(
    ("more", "status"),
    [
        ({"mode": "READ"}, "FAILED"),
        ({"mode": None}, "FAILED"),
        ({"onFailure": "DLQ"}, "FAILED"),
        ({"mode": "WRITEREAD", "onFailure": "NONE,ERROR"}, "FAILED"),
        ({"mode": "WRITEREAD", "onFailure": "NONE,NONE"}, "VALIDATED"),
        ({"onFailure": "NONE"}, "VALIDATED"),
        ({"expr": RAISES, "onFailure": "NONE"}, "VALIDATED"),
    ],
)
def test_a_broken_rule_is_named_whatever_its_mode_and_action(more, status):
    assert harness(rule(**more)).check(payment(amount=0)) == Outcome(status, {"contract": "rule"})


def test_a_field_rule_follows_a_type_that_is_used_again_or_holds_itself():
    part = record("Part", note=("string", {"confluent:tags": ["SHORT"]}), inner=["null", "Part"])
    run = Harness([Contract()], schema=record("Whole", first=part, second="Part"), contract=contract(SHORT))
    good, bad = ({"note": note, "inner": None} for note in ("", "long"))
    seconds = [good, bad, {**good, "inner": bad}]
    outcomes = run.check_all({"first": good, "second": each} for each in seconds)
    assert [each.status for each in outcomes] == ["VALIDATED", "FAILED", "FAILED"]


def test_a_field_rule_sees_the_branch_of_a_union_and_the_values_of_a_map():
    tagged = record("Tagged", note=(["null", "string"], {"confluent:tags": ["SHORT"]}))
    parts = ["null", map_of([record("Plain", size="int"), tagged])]
    given = rule("typeName == 'STRING' ; size(value) < 3", type="CEL_FIELD", tags=["SHORT"])
    schema = record("Whole", parts=parts, cost=["null", decimal(5, 2)]) | {"namespace": "shop"}
    run = Harness([Contract()], schema=schema, contract=contract(given))
    values = [None, {"a": {"size": 1}, "b": {"note": None}}, {"a": {"note": "ok"}}, {"a": {"note": "long"}}]
    outcomes = run.check_all({"parts": each, "cost": Decimal("1.50")} for each in values)
    assert [each.status for each in outcomes] == ["VALIDATED"] * 3 + ["FAILED"]


def test_a_field_rule_sees_the_values_of_a_protobuf_map():
    schema = SCHEMAS["PROTOBUF"].replace("string note", "map<string, string> note")
    run = Harness([Contract()], schema=schema, contract=contract(SHORT))
    outcomes = run.check_all(payment(note={"key": "", "other": note}) for note in ("ok", "long"))
    assert [each.status for each in outcomes] == ["VALIDATED", "FAILED"]


def test_now_is_the_records_time():
    run = harness(rule("now < timestamp('2001-01-02T00:00:00Z')"), now=datetime(2001, 1, 1, tzinfo=UTC))
    assert run.check(payment()).status == "VALIDATED"
    run.advance(timedelta(days=1))
    assert run.check(payment()).status == "FAILED"


@pytest.mark.parametrize(
    ("rules", "cause"),
    [
        ([rule("message.amount >")], "'message.amount >' is not CEL"),
        ([rule("( ; true")], r"'\(' is not CEL"),
        ([rule(None)], "'' is not CEL"),
        ([rule(type="JSONATA")], "its type is JSONATA"),
        ([rule(), rule("message", "mask", kind="TRANSFORM")], "the log holds what the later rule mask"),
    ],
)
def test_a_rule_that_can_not_be_run_is_refused_unless_it_is_skipped(rules, cause):
    with pytest.raises(EmberlogError, match=f"the rule rule of version 1 of records-value can't be run: {cause}"):
        harness(*rules)
    run = harness(*rules, rule(name="other"), validators=[Contract(skip=["rule"])])
    assert run.check(payment(amount=0)).reasons == {"contract": "other"}


@pytest.mark.parametrize(
    "given",
    [
        None,
        {},
        {"ruleSet": 1},
        contract(rule(disabled=True)),
        contract(rule(kind="TRANSFORM")),
        {"ruleSet": {"domainRules": [rule()], "enableAt": "GATEWAY"}},
    ],
)
def test_a_contract_with_nothing_to_check_is_refused(given):
    with pytest.raises(EmberlogError, match=r"give the Harness contract|no rules|not valid|nothing to check"):
        Harness([Contract()], schema="amount int", contract=given)


@pytest.mark.parametrize(("mistake", "named"), [({"onFailur": "NONE"}, "onFailur"), ({"mode": "UPGRADE"}, "'mode'")])
def test_a_harness_refuses_the_rules_that_the_registry_would(mistake, named):
    with pytest.raises(EmberlogError, match=f"not valid: .*{named}"):
        harness(rule(name="fine"), rule(**mistake))


def test_a_costly_rule_is_interrupted_and_the_next_record_is_judged():
    class Hasty(Contract):
        timeout = timedelta(seconds=0.5)

    run = harness(
        rule("message.codes.all(a, message.codes.all(b, message.codes.all(c, a == c)))"), validators=[Hasty()]
    )
    outcomes = run.check_all([payment(codes=["a"] * 1000), payment(codes=["a"])])
    assert outcomes == [Outcome("ERROR", {"hasty": "TimeoutError"}), Outcome("VALIDATED")]
    assert "0.5 s, in the rule rule (version 1 of records-value)" in outcomes[0].details["hasty"]


def test_it_can_wait_for_another_check():
    class Noted(Validator):
        def check(self, payment):
            return {"hold": hold("held"), "bad": fail("bad")}.get(payment.note, PASS)

    class Later(Contract):
        requires = ("noted",)

    run = harness(rule(), validators=[Noted(), Later()], id="id")
    outcomes = run.check_all([payment(note, 0, note=note) for note in ("fine", "bad", "hold")])
    assert [each.reasons for each in outcomes] == [{"later": "rule"}, {"noted": "bad"}, {"noted": "held"}]
    assert run.decide("hold", PASS) == Outcome("FAILED", {"later": "rule"})


@pytest.mark.parametrize("arguments", [{"at_least": 0}, {"at_least": "latest"}, {"at_least": True}, {"skip": "rule"}])
def test_a_wrong_argument_is_named(arguments):
    with pytest.raises(EmberlogError, match=f"Contract's {next(iter(arguments))} is a"):
        harness(rule(), validators=[Contract(**arguments)])


@pytest.mark.parametrize("module", ["celpy", "google.type"])
def test_a_missing_extra_is_named(monkeypatch, module):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(EmberlogError, match=r"pip install 'emberlog\[contracts\]'"):
        Contract()
