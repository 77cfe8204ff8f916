"""No output is too large for its topic."""

import pytest

from emberlog import Validator, fail
from emberlog_pipelines.stages.oversize import MAX_COPIED_BYTES, size_pointed_to
from tests.support.avro import frame, record
from tests.support.engine import Engine
from tests.support.payments import PAYMENT, Positive, payment

NOTE = record("Note", id="string", amount="long", text="bytes")


def test_a_record_too_large_to_copy_is_a_letter_that_points_to_it():
    engine, huge = Engine(NOTE, [Positive()], passed="good", buckets=1), bytes(MAX_COPIED_BYTES)
    valid = frame(NOTE, {"id": "1", "amount": 1, "text": huge}, 0)
    engine.send(huge, valid, b"small", {"id": "2", "amount": 1, "text": b""}).run()
    letters = [
        (each["offset"], each["reason"], each["key"], each["value"], size_pointed_to(each["value"], each["detail"]))
        for each in engine.written["dead"]
    ]
    assert letters == [
        (0, "undecodable", None, b"", len(huge) + 3),
        (1, "too_large", None, b"", len(valid) + 3),
        (2, "undecodable", b"key", b"small", None),
    ]
    assert (engine.statuses, len(engine.written["good"])) == ({"2": "VALIDATED"}, 1)


@pytest.mark.parametrize("raises", [False, True])
def test_many_long_objections_share_the_room_in_a_status(raises):
    class Wordy(Validator):
        def check(self, payment):
            if raises:
                raise ValueError("😀" * 2000)
            return fail("wordy", "😀" * 2000)

    checks = [type(f"Wordy{number}", (Wordy,), {})() for number in range(200)]
    engine = Engine(PAYMENT, checks).send(payment(1)).run()
    (status,) = engine.written["status"]
    assert set(engine.reasons["1"]) == {"ValueError" if raises else "wordy"}
    assert len(engine.reasons["1"]) == 200
    assert sum(len(each["detail"].encode()) for each in status["failed_checks"] + status["errors"]) < 300_000
    assert [len(each) < 300_000 for each in engine.written[engine.plan.topics.errors]] == [True] * raises
    assert {len(each["detail"]) for each in engine.written["verdicts"]} == {2000}
