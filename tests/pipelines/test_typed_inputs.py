"""A validation's own source and stages over encrypted, unframed and redriven records. No JVM is started."""

import json
from dataclasses import dataclass
from datetime import UTC, datetime
from decimal import Decimal

import pytest

from emberlog import PASS, App, EmberlogError, Feed, Lookup, ReservingValidator, Validator, fail
from emberlog.testing import Harness
from emberlog_common.kafka.connection import Connection
from emberlog_connectors.credentials import connection_options
from emberlog_connectors.personal.forgetting import delete_keys
from emberlog_orders import model, schemas
from emberlog_orders.publishing import publish_orders
from emberlog_pipelines.backtest import backtest
from emberlog_pipelines.planning.shape import shape_of
from emberlog_pipelines.runtime.history import BatchNote
from emberlog_pipelines.runtime.spark.source import ReaderConfig, ValidationReader
from emberlog_pipelines.stages.chain import StageChain
from emberlog_pipelines.stages.inputs import Decoders
from emberlog_pipelines.stages.outputs import Encoders
from tests.support.commands import Commands
from tests.support.confluent import consume, produce
from tests.support.protobuf import payment_class
from tests.support.serializers import consume_protobuf, produce_with_serializers
from tests.support.source import rows_of

PAYMENT = "id string, account string, amount long"


class Job:
    """Takes micro-batches from the reader that Spark would call, and publishes their dead letters."""

    def __init__(self, app, published=None):
        planned, schema_ids = app._prepare()
        plan, self._servers = planned.plan, app.bootstrap_servers
        connection = Connection(app.bootstrap_servers, app.registry_url)
        topics = ",".join(source.topic for source in plan.inputs)
        options = {**connection_options(connection), "subscribe": topics, "startingOffsets": "earliest"}
        options["includeHeaders"] = "true"
        config = (options, plan.inputs, 1, True, plan.timed_topics, dict(plan.needs), bool(plan.reserving), plan.topics)
        self._reader = ValidationReader(ReaderConfig(*config, 0, published))
        self._position, self._topics, self._store = self._reader.initialOffset(), plan.topics, {}
        decoders = Decoders.of(plan.inputs, connection)
        self._chain = StageChain(plan, decoders, Encoders(plan, schema_ids, None), shape_of(plan, 1))

    def batch(self):
        """The reasons by id. `rows`, `letters` and `written` keep the rest."""
        (outcomes,) = self._run_to(self._reader.latestOffset(self._position, self._reader.getDefaultReadLimit()))
        self.letters, self.written = outcomes.dead_letters, list(self._chain.encoders.encode(outcomes))
        for topic, keys, values, _ in self.written:
            if topic == self._topics.dead_letters:
                produce(self._servers, topic, zip(keys.to_pylist(), values.to_pylist(), strict=True))
        return {each.record.id: each.findings[0].reason for each in outcomes.decisions}

    def replay_all_as_published(self, app):
        """A second job, whose first batch is all that this one has read, replayed as in a rebuild."""
        again = Job(app, BatchNote({}, list(self._reader._config.needs)))
        end = again._reader.latestOffset(again._position, again._reader.getDefaultReadLimit())
        again._reader._config.last_note.position = end
        again._run_to(end)
        return again

    def _run_to(self, end):
        rows = rows_of(self._reader, self._reader.partitions(self._position, end))
        self._position, self.rows = end, [row for row in rows if not row["parcel"]]
        return list(self._chain.finish(0, [row["parcel"] for row in rows if row["parcel"]], self._store))

    def stop(self):
        self._reader.stop()


@pytest.fixture
def app(broker, registry, topic, tmp_path):
    return App(topic, bootstrap_servers=broker.address, registry_url=registry.url, checkpoint=tmp_path)


@pytest.fixture
def start(app, topic, request):
    def start(validator, id="id", **declared):
        job = Job(app.validate(topic, id=id, validators=[validator], into=f"{topic}-status", **declared))
        request.addfinalizer(job.stop)
        return job

    return start


def test_validators_see_an_email_until_its_person_is_forgotten(app, start, topic, monkeypatch):
    class Domain(Validator):
        def check(self, order):
            return fail("no_email") if order.email is None else PASS if order.email.endswith(".org") else fail("domain")

    monkeypatch.setattr(model, "ORDERS", topic)
    job = start(Domain(), id="order_id", schema=schemas.ORDER, passed=f"{topic}-good", failed=f"{topic}-bad")
    ada, guest = f"{topic}-ada", f"{topic}@example.org"
    people = {"1": (ada, "ada@example.org"), "2": (f"{topic}-bo", "bo@example.com"), "3": (None, guest)}
    placed_at, lines = datetime(2031, 5, 6, tzinfo=UTC), [model.Line("pen", 1, Decimal(2))]
    orders = [model.Order(id, who, placed_at, email=email, lines=lines) for id, (who, email) in people.items()]
    publish_orders(app, orders + orders[:1])

    assert job.batch() == {"1": None, "2": "domain", "3": None}
    assert not job.letters, "an order that is sent twice is a repeat, and no conflict"
    assert {row["record"]["email"] for row in job.rows} == {email for _, email in people.values()}
    assert {f"{topic}-good", f"{topic}-bad"} <= {records.topic for records in job.written}
    assert not any(b"@example" in value for records in job.written for value in records.values.to_pylist())

    assert delete_keys(Connection(app.bootstrap_servers), [ada, guest]).keys() == {ada, guest}
    after = {each.id: each.after.reasons for each in backtest(app, lambda *_: None)}
    assert after == {"1": ("domain: no_email",), "2": ("domain: domain",), "3": ("domain: no_email",)}


@pytest.mark.parametrize(
    ("format", "values"),
    [
        ("json", [b'{"id": "1", "amount": 5}', b'{"id": "2", "amount": "5"}', b'{"id": "3", "amount": 11}', b"{}"]),
        ("csv", [b'1,"a,b",5', b"2,a,five", b"3,,11\r\n", b",a,1"]),
    ],
)
def test_unframed_records_get_verdicts_or_letters(app, start, topic, format, values):
    class Small(Validator):
        def check(self, payment):
            return fail("large") if payment.amount > 10 else PASS

    job = start(Small(), format=format, schema=PAYMENT, passed=f"{topic}-good")
    produce(app.bootstrap_servers, topic, [(b"k", value) for value in (*values, None, values[0])])

    assert job.batch() == {"1": None, "3": "large"}
    assert sorted((each.position.offset, each.reason, each.value) for each in job.letters) == [
        (1, "undecodable", values[1]),
        (3, "bad_id", values[3]),
    ]
    assert [row["record"] and row["record"]["amount"] for row in job.rows[:3]] == [5, None, 11]
    assert [records.values.to_pylist() for records in job.written if records.topic == f"{topic}-good"] == [values[:1]]


def test_a_redriven_event_is_applied_once(app, start, topic, tmp_path):
    broken = tmp_path / "broken"

    @dataclass
    class Balance:
        total: int = 0

    class Credit(ReservingValidator):
        key, state = "account", Balance
        feed = Feed(f"{topic}-credit", id="id", key="account", schema=PAYMENT, format="json")

        def check(self, payment, balance):
            balance.total -= payment.amount
            return fail("no_credit") if balance.total < 0 else PASS

        def apply(self, top_up, balance):
            assert not broken.exists()
            balance.total += top_up.amount

    def send(to, *ids):
        values = (json.dumps({"id": id, "account": "a", "amount": 5}) for id in ids)
        produce(app.bootstrap_servers, to, [(b"a", value) for value in values])

    job = start(Credit(), format="json", schema=PAYMENT)
    broken.touch()
    send(f"{topic}-credit", "t")
    assert job.batch() == {}
    assert [each.reason for each in job.letters] == ["not_applied"]

    broken.unlink()
    redrive = ("dlq", "redrive", f"{topic}-dead-letters", "--registry-url", app.registry_url)
    assert Commands(app.bootstrap_servers).run(*redrive) == "Sent 1 letter back\n"
    send(f"{topic}-credit", "t")
    assert job.batch() == {}
    rebuilt = job.replay_all_as_published(app)
    send(topic, "1", "2")
    assert job.batch() == rebuilt.batch() == {"1": None, "2": "no_credit"}
    rebuilt.stop()

    replayed = {each.id: each.after.reasons for each in backtest(app, lambda *_: None)}
    assert replayed == {"1": (), "2": ("credit: no_credit",)}


def within_limit(topic):
    class Limit(Validator):
        limits = Lookup(f"{topic}-limits", format="protobuf:Payment")

        def check(self, payment):
            return PASS if payment.amount.cents <= self.limits.get(payment.account).amount.cents else fail(payment.kind)

    return Limit()


@pytest.mark.parametrize("in_headers", [False, True])
def test_protobuf_from_confluents_serializer_is_judged_copied_and_redriven(app, start, topic, in_headers):
    def send(to, *values):
        produce_with_serializers(*where, to, [(account(id="a"), value) for value in values], in_headers)

    where, account, payment = (app.bootstrap_servers, app.registry_url), payment_class("Account"), payment_class()
    good = payment(id="1", account="a", amount={"cents": 2**63}, transfer={})
    send(f"{topic}-limits", good)
    send(topic, good)
    job = start(within_limit(topic), format="protobuf:Payment", passed=f"{topic}-good")
    newer = payment_class(more="string note = 9;")
    send(topic, newer(id="2", account="a", amount={"cents": 2**64 - 1}, kind=7, note="new"), good, account(id="3"))

    assert job.batch() == {"1": None, "2": "7"}
    (letter,) = job.letters
    assert (letter.position.offset, letter.reason) == (3, "undecodable")
    assert "pay.Account can't be read as pay.Payment" in letter.detail
    (copies,) = (records for records in job.written if records.topic == f"{topic}-good")
    produce(where[0], copies.topic, zip(copies.keys.to_pylist(), copies.values.to_pylist(), strict=True))
    assert consume_protobuf(*where, copies.topic, payment) == [good]
    assert {each.id: each.after.reasons for each in backtest(app, lambda *_: None)} == {"1": (), "2": ("limit: 7",)}

    Commands(where[0]).run("dlq", "redrive", f"{topic}-dead-letters", "--registry-url", where[1])
    *_, first, again = consume(where[0], topic)[0]
    assert again.key() == first.key()
    assert dict(again.headers()).get("__key_schema_id") == dict(first.headers()).get("__key_schema_id")
    assert job.batch() == {}
    assert [each.detail for each in job.letters] == [letter.detail]


def test_the_harness_takes_protobuf_as_a_class_or_as_text(app, topic):
    scored = 'syntax = "proto3"; message Scored { string id = 1; map<int32, string> tags = 2; uint64 score = 3; }'
    app.validate(
        topic,
        id="id",
        validators=[within_limit(topic)],
        into=f"{topic}-status",
        passed=f"{topic}-good",
        passed_schema=scored,
        enrich=lambda payment, _: {"score": payment.amount.cents * 2},
    )
    harness = Harness(app, schema=payment_class(), schemas={f"{topic}-limits": payment_class()})
    harness.send(f"{topic}-limits", {"amount": {"cents": 2**62}}, key="a")
    outcome = harness.check({"id": "1", "account": "a", "amount": {"cents": 2**62}, "tags": {7: "x"}})
    assert outcome.enriched == {"id": "1", "tags": {7: "x"}, "score": 2**63}
    assert harness.check({"id": "2", "account": "a", "amount": {"cents": 2**64 - 1}}).reasons == {"limit": "UNKNOWN"}
    for unfit, problem in [
        ({"amount": {"cents": -1}}, "does not fit Protobuf's uint64"),
        ({"card": "1", "transfer": {}}, "two members of this oneof"),
        ({"crad": "1"}, "no field crad"),
    ]:
        with pytest.raises(EmberlogError, match=problem):
            harness.check(unfit)
