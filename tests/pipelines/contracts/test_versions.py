"""Which version's rules judge a record, against a real registry. Only the last test needs a JVM."""

import json
import shutil

import httpx
import pytest

from emberlog import Contract, EmberlogError, encrypt_personal
from emberlog_common.kafka.connection import Connection
from emberlog_connectors.protobuf.files import from_json, message_named, parse_file, write_indexes
from emberlog_connectors.registry import registry_client
from emberlog_pipelines import schemas
from emberlog_pipelines.backtest import backtest
from emberlog_pipelines.runtime.local import LocalRun
from emberlog_pipelines.runtime.preparing import plan_against
from emberlog_pipelines.stages.inputs import Decoders
from emberlog_pipelines.stages.messages import InputRecord, Round
from emberlog_pipelines.state.clock import RecordPosition
from emberlog_registry.client import RegistryUnavailableError
from emberlog_registry.formats.avro_defaults import varint
from emberlog_registry.server import RegistryThread
from tests.support.avro import array, decimal, frame, record, unframe
from tests.support.confluent import consume
from tests.support.contracts import SCHEMAS, contract, payment, rule

POSITIVE, LARGE = rule(name="positive"), rule("message.amount > 10", "large")
GOOD, NOT_POSITIVE, NOT_LARGE = "VALIDATED", "FAILED contract: positive", "FAILED contract: large"
PAYMENT = json.loads(SCHEMAS["AVRO"])


@pytest.mark.parametrize("in_header", [False, True])
@pytest.mark.parametrize("kind", SCHEMAS)
def test_a_record_keeps_its_version_s_rules_and_an_older_one_meets_the_floor(subject, kind, in_header):
    subject.kind = kind
    for version, rules in enumerate([[], [POSITIVE], [LARGE]], 1):
        subject.register(*rules)
        subject.send(payment(f"{version}-zero", 0), payment(f"{version}-five", 5), in_header=in_header)
    expected = {"1-zero": NOT_POSITIVE, "1-five": GOOD, "2-zero": NOT_POSITIVE, "2-five": GOOD}
    expected |= {"3-zero": NOT_LARGE, "3-five": NOT_LARGE}
    assert subject.judged() == expected
    assert subject.judged(Contract(at_least=3)) == dict.fromkeys(expected, NOT_LARGE)


def test_deleting_versions_and_registering_them_again_changes_no_verdict(subject):
    for version, rules in enumerate([[], [POSITIVE], [LARGE]], 1):
        subject.register(*rules)
        subject.send(payment(str(version), 0))
    subject.client.delete_subject(subject.name)
    subject.register()
    subject.register(rule("true"))
    subject.client.delete_version(subject.name, 5)
    assert subject.judged() == {"1": NOT_POSITIVE, "2": NOT_POSITIVE, "3": NOT_LARGE}


def test_another_subject_s_schema_is_read_as_the_floor_s(subject):
    lean = record("Payment", id="string")
    wider = record("Payment", id="string", amount=("long", {"default": 0}))
    subject.register(POSITIVE, text=json.dumps(wider))
    lenient = subject.register(rule("true"), name=f"{subject.topic}-other")
    leaner = subject.register(text=json.dumps(lean), name=f"{subject.topic}-lean")
    subject.send_bytes(frame(PAYMENT, payment("a", 0), lenient), frame(PAYMENT, payment("b"), lenient))
    subject.send_bytes(frame(lean, {"id": "c"}, leaner))
    assert subject.judged() == {"a": NOT_POSITIVE, "b": GOOD, "c": NOT_POSITIVE}


def test_a_rule_sees_fields_that_the_app_does_not_and_a_record_without_them_is_an_error(subject):
    lean = record("Payment", id="string")
    subject.client.set_compatibility(subject.name, "NONE")
    subject.send_bytes(frame(lean, {"id": "old"}, subject.register(text=json.dumps(lean))))
    subject.register(POSITIVE)
    subject.send(payment("new", 0))
    assert subject.judged(schema=lean) == {"old": "ERROR contract: ValueError", "new": NOT_POSITIVE}


def test_a_later_version_with_no_rules_or_a_wrong_one_does_not_pass_in_silence(subject):
    for id, rules in {"fine": [POSITIVE], "none": [], "wrong": [rule("1 +", "typo")]}.items():
        subject.register(*rules)
        subject.send(payment(id))
    assert subject.judged() == {"fine": GOOD, "none": "VALIDATED contract: no_rules", "wrong": "ERROR contract: typo"}


def test_an_app_with_no_rules_to_run_does_not_start(subject):
    def refused(cause, validator=None, **options):
        with pytest.raises(EmberlogError, match=cause):
            subject.app(validator, **options).prepare()

    refused(f"the subject {subject.name} has no schema", schema=PAYMENT)
    subject.register()
    refused(f"no condition is in force in any version of {subject.name}")
    subject.register(POSITIVE)
    refused("no condition is in force in version 1", Contract(at_least=1))
    refused("no condition is in force", Contract(skip=["positive"]))
    refused("has no version 3", Contract(at_least=3))
    refused("name no schema", format="json", schema="id string")
    refused("to hold JSON Schema", Contract(at_least=2), format="json", schema="id string")


def test_plain_json_is_judged_by_the_version_that_the_app_names(subject):
    subject.kind = "JSON"
    subject.register(POSITIVE)
    subject.register(LARGE)
    subject.send_bytes(*(json.dumps(payment(str(amount), amount)).encode() for amount in (0, 5)))
    assert subject.judged(Contract(at_least=1), format="json", schema="id string") == {"0": NOT_POSITIVE, "5": GOOD}


def test_field_rules_reach_into_a_reference_and_a_nested_message(subject):
    subject.kind, inner = "PROTOBUF", f"{subject.topic}-inner"
    subject.register(name=inner)
    text = 'syntax = "proto3"; import "p.proto"; message A { message Order { string id = 1; Payment payment = 2; } }'
    short = rule("size(value) < 3", type="CEL_FIELD", tags=["SHORT"])
    id = subject.register(short, text=text, references=[{"name": "p.proto", "subject": inner, "version": 1}])
    order = message_named(parse_file(text, {"p.proto": SCHEMAS["PROTOBUF"]}), "A.Order")
    orders = [json.dumps({"id": note, "payment": {"note": note}}) for note in ("ok", "long")]
    subject.send_bytes(*(b"\0" + id.to_bytes(4) + write_indexes(order) + from_json(order, each) for each in orders))
    assert subject.judged(format="protobuf:A.Order") == {"ok": GOOD, "long": "FAILED contract: rule"}


def test_a_vast_list_in_a_field_that_the_app_does_not_read_never_reaches_the_rules(subject):
    lean = record("Payment", id="string")
    id = subject.register(rule("true"), text=json.dumps(record("Payment", id="string", gaps=array("null"))))
    subject.send_bytes(*(frame(lean, {"id": str(size)}, id) + varint(size) + b"\0" for size in (1, 2**24)))
    assert subject.judged(schema=lean) == {"1": GOOD}


def test_a_rule_sees_a_personal_field_s_plain_value(subject):
    schema = record("Payment", id="string", email=(["null", "string"], {"personal": "id"}))
    id = subject.register(rule("message.email.endsWith('.org')"), text=json.dumps(schema))
    people = [{"id": "a", "email": "ann@example.org"}, {"id": "b", "email": "bob@example.com"}]
    sealed = encrypt_personal(people, schema, bootstrap_servers=subject.address)
    subject.send_bytes(*(frame(schema, each, id) for each in sealed))
    assert subject.judged() == {"a": GOOD, "b": "FAILED contract: rule"}


def test_a_registry_that_is_down_fails_the_start_or_the_batch_and_decides_nothing(subject, monkeypatch):
    value = frame(PAYMENT, payment(amount=0), subject.register(POSITIVE))
    with RegistryThread(Connection(subject.address)) as second:
        app = subject.app(settings={"registry_url": second.url}, schema=PAYMENT)
        connection = app._settings.connection
        planned = plan_against(app._declared(), app._settings)
        decoders = Decoders.of(planned.plan.inputs, connection)
        decoders.decode(subject.topic, [value])  # so that only the contract still needs the registry
    monkeypatch.setattr(registry_client(connection), "_patience", 0)
    with pytest.raises(RegistryUnavailableError):
        app.prepare()
    incoming = InputRecord(RecordPosition(subject.topic, 0, 0, 0), 0, None, value)
    with pytest.raises(RegistryUnavailableError):
        list(LocalRun(planned, decoders, None).batch([(Round(), [incoming])]))


def test_a_job_its_rebuild_and_a_backtest_agree_after_the_rule_has_changed(subject, spark, tmp_path, monkeypatch):
    def run():
        app = subject.app(settings={"spark": spark, "checkpoint": tmp_path / "job", "buckets": 1})
        app.run(once=True, quiet=True)
        return app

    subject.register(POSITIVE)
    subject.send(payment("a", 0), payment("b", 5))
    run()
    subject.register(LARGE)
    subject.send(payment("c", 5), payment("d", 50), in_header=True)
    shutil.rmtree(tmp_path / "job")
    monkeypatch.setenv("EMBERLOG_REBUILD", "true")
    app = run()
    statuses = [
        unframe(schemas.STATUS, each.value()) for each in consume(subject.address, f"{subject.topic}-status")[0]
    ]
    assert sorted((each["id"], *(found["detail"] for found in each["failed_checks"])) for each in statuses) == [
        ("a", f"message.amount > 0 (version 1 of {subject.name})"),
        ("b",),
        ("c", f"message.amount > 10 (version 2 of {subject.name})"),
        ("d",),
    ]
    assert [each.before == each.after for each in backtest(app, lambda *_: None)] == [True] * 4


def test_an_imported_version_may_have_any_number_and_faults_that_fastavro_refuses(subject):
    def schema(default, scale):
        return record("Payment", id=("string", {"default": default}), amount="long", fee=["null", decimal(2, scale)])

    short = rule("name == 'id' ; size(value) < 3", "short", type="CEL_FIELD")
    id = subject.register(rule(name=subject.topic), name=f"{subject.topic}-last") + 1
    body = {"schema": json.dumps(schema(None, 5)), "id": id, "version": 2**31 - 1, **contract(POSITIVE, short)}
    httpx.put(f"{subject.url}/mode/{subject.name}", json={"mode": "IMPORT"}).raise_for_status()
    httpx.post(f"{subject.url}/subjects/{subject.name}/versions", json=body).raise_for_status()
    payments = [payment(name, amount, fee=None) for name, amount in {"a": 1, "b": 0, "long": 1}.items()]
    subject.send_bytes(*(frame(schema("", 0), each, id) for each in payments))
    assert subject.judged() == {"a": GOOD, "b": NOT_POSITIVE, "long": "FAILED contract: short"}
