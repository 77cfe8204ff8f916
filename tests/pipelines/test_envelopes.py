"""A table's changes, in Debezium's envelope, as an App's records."""

import json
from collections import defaultdict
from dataclasses import dataclass

import pytest

from emberlog import PASS, App, EmberlogError, KeyedValidator, Lookup, Validator, fail, hold, warn
from emberlog.testing import Harness
from emberlog_pipelines import schemas
from emberlog_pipelines.runtime.deciding import decision
from emberlog_pipelines.runtime.local import LocalRun
from emberlog_pipelines.stages.inputs import Decoders
from emberlog_pipelines.stages.messages import InputRecord, Round
from emberlog_pipelines.stages.waiting.formats import Listing
from emberlog_pipelines.state.clock import RecordPosition
from emberlog_pipelines.state.store import map_of
from tests.support.avro import unframe

ROW = "id long, total long"


class Positive(Validator):
    def check(self, order):
        if order.total == 100:
            return hold("large")
        return PASS if 1 / order.total > 0 else fail("negative")


def app_of(*validators, **options):
    topics = {"into": "status", "passed": "valid", "dead_letters": "dead"}
    options = {"format": "debezium-json", "schema": ROW, "max_error_rate": 1} | topics | options
    return App("test").validate("orders", id="id", validators=validators, **options)


def change(op, id=None, total=None):
    return {"op": op, "before" if op == "d" else "after": id and {"id": id, "total": total}}


class Changes:
    """Shows the topics as a reader that keeps each key's latest record would see them."""

    def __init__(self, validator):
        planned = app_of(validator)._declared().plan(lambda topic, format: format.resolve([topic], None), columns=False)
        self._run = LocalRun(planned, Decoders.of(planned.plan.inputs, None), None, 3)
        self.topics, self.written, self._offset = planned.plan.topics, defaultdict(list), 0

    def take(self, topic, *records):
        inputs = []
        for key, value in records:
            self._offset += 1
            inputs.append(InputRecord(RecordPosition(topic, 0, self._offset, self._offset), self._offset, key, value))
        for output in self._run.batch_and_circles([(Round(), inputs)]):
            for name, keys, values, _ in self._run.chain.encoders.encode(output):
                self.written[name] += zip(keys.to_pylist(), values.to_pylist(), strict=True)
        return self

    def send(self, *changes):
        keys = [b"%d" % (each.get("after") or each.get("before") or {"id": 0})["id"] for each in changes]
        return self.take("orders", *zip(keys, (json.dumps(each).encode() for each in changes), strict=True))

    @property
    def valid(self):
        rows = {}
        for key, value in self.written["valid"]:
            envelope = json.loads(value or b"{}")
            rows = {} if envelope.get("op") == "t" else rows | {int(key): envelope.get("after")}
        return {id: row["total"] for id, row in rows.items() if row}

    @property
    def statuses(self):
        latest = dict(self.written["status"]).items()
        return {int(key): unframe(schemas.STATUS, value)["status"] for key, value in latest if value}


@pytest.mark.parametrize("size", [1, 2, 100])
def test_the_outputs_follow_the_table_in_batches_of_any_size(size):
    changes = [
        *(change("r", 1, 5), change("u", 1, 6), change("u", 1, 6)),
        *(change("c", 2, 5), change("u", 2, -1)),
        *(change("c", 3, -1), change("u", 3, 7)),
        *(change("c", 4, 5), change("d", 4)),
        *(change("c", 5, 5), change("d", 5), change("c", 5, 8)),
    ]
    run = Changes(Positive())
    for start in range(0, len(changes), size):
        run.send(*changes[start : start + size])
    assert run.valid == {1: 6, 3: 7, 5: 8}
    assert run.statuses == {1: "VALIDATED", 2: "FAILED", 3: "VALIDATED", 5: "VALIDATED"}
    assert run.written["dead"] == []
    assert run.send(change("c", 6, 1), change("t"), change("c", 7, 1)).take("orders", (b"1", None)).valid == {7: 1}


@pytest.mark.parametrize(
    ("later", "valid"),
    [(change("c", 2, 1), {1: 100, 2: 1}), (change("u", 1, 2), {1: 2}), (change("d", 1), {}), (change("t"), {})],
)
def test_a_late_decision_does_not_undo_a_newer_change(later, valid):
    run = Changes(Positive()).send(change("c", 1, 100))
    listing = Listing.decode(run.written[run.topics.waiting][0][1])
    run.send(later).take(run.topics.answers, (None, decision(listing, "1", PASS, "ann", "seen", None).encode()))
    assert run.valid == valid
    assert not any(dict(run.written[run.topics.waiting]).values())


def test_the_latest_changes_are_in_pages_that_a_move_of_the_state_finds():
    (store,) = Changes(Positive()).send(change("c", 1, 5))._run.stores.values()
    assert "seen/orders:changes" in map(map_of, store)


def test_a_retry_does_not_undo_a_newer_change():
    class Mended(Validator):
        is_broken = True

        def check(self, order):
            assert order.total or not Mended.is_broken
            return PASS

    run = Changes(Mended()).send(change("c", 1, 0), change("c", 2, 0), change("u", 2, 5))
    Mended.is_broken = False
    assert run.take(run.topics.retries, *run.written[run.topics.errors]).valid == {1: 0, 2: 5}


def test_a_validator_sees_the_kind_of_change_and_the_row_before():
    @dataclass
    class Seen:
        count: int = 0

    class Told(KeyedValidator):
        key, state = "id", Seen

        def check(self, order, seen):
            seen.count += 1
            return warn(f"{order._change}-{order._before and order._before.total}-{seen.count}")

    update = change("u", 1, 6) | {"before": {"id": 1, "total": 5}}
    wrapped = {"schema": {"type": "struct"}, "payload": update}
    outcomes = Harness(app_of(Told())).check_all([change("r", 1, 5), wrapped, change("d", 1), change("c", 1, 1)])
    assert [each.reasons.get("told", each.status) for each in outcomes] == [
        *("snapshot-None-1", "update-5-2", "DELETED", "insert-None-3")
    ]


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        ({"id": 1, "total": 5}, "its op is not one of r, c, u, d, t"),
        ({"op": "u"}, "a change of the kind update with no row"),
        ({"op": "d", "before": {}}, "id must have 1 to"),
        (change("c", 1, "many"), "total"),
    ],
)
def test_what_is_no_change_is_a_dead_letter(value, cause):
    run = Changes(Positive()).take("orders", (b"1", json.dumps(value).encode()))
    ((_, letter),) = run.written["dead"]
    assert cause in unframe(schemas.DEAD_LETTER, letter)["detail"]
    assert run.written["valid"] == []


def test_what_needs_plain_rows_is_refused():
    class Known(Positive):
        shops = Lookup("shops", format="debezium-json", schema=ROW)

    with pytest.raises(EmberlogError, match="needs plain rows"):
        app_of(Known())
    with pytest.raises(EmberlogError, match="can't be enriched"):
        app_of(Positive(), enrich=lambda order, values: {})
