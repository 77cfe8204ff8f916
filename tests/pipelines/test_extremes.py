"""No value that a record can hold stops a job, or changes the outcome of the records beside it."""

import json
import random
from dataclasses import dataclass
from datetime import timedelta
from decimal import Decimal
from typing import Any, NamedTuple

import pyarrow as pa
import pytest
from great_expectations import expectations as E
from pyspark.sql import functions as F

from emberlog import (
    PASS,
    AwaitingValidator,
    ColumnValidator,
    ExpectationValidator,
    Feed,
    FrameValidator,
    KeyedValidator,
    ReservingValidator,
    Validator,
    fail,
    hold,
)
from emberlog.testing import Harness
from emberlog_connectors.formats import Format
from emberlog_pipelines.api.records import to_frame, to_records
from emberlog_registry.client import RegistryClient
from tests.support.avro import CLOUD_EVENT, array, decimal, frame, logical, map_of, record
from tests.support.confluent import create_topic, produce

NAN, INF = float("nan"), float("inf")
LONG_TEXT = "aé😀" * 20_000
FIRST_DAY, LAST_DAY = -719_162, 2_932_896
FIRST_TIME, LAST_TIME = FIRST_DAY * 86_400_000_000, (LAST_DAY + 1) * 86_400_000_000 - 1
# The first two are just outside the range of pandas' nanoseconds.
TIMES, NO_TIMES = [-(2**54), 2**54, FIRST_TIME, LAST_TIME], [FIRST_TIME - 1, LAST_TIME + 1, -(2**63), 2**63 - 1]


class Field(NamedTuple):
    type: Any
    extremes: list
    beyond_python: tuple | list = ()
    is_key: bool = False


def chain(levels):
    return {"next": chain(levels - 1), "day": 0} if levels else None


DATE, INSTANT = logical("date", "int"), logical("timestamp-micros")
FIELDS = {
    "small": Field("int", [-(2**31), 2**31 - 1], is_key=True),
    "large": Field("long", [-(2**63), 2**63 - 1, 2**53 + 1], is_key=True),
    "single": Field("float", [NAN, INF, -INF, 3.4e38, 1e-45]),
    "double": Field("double", [NAN, INF, -INF, -0.0, 1.7e308, 5e-324]),
    "whole": Field(decimal(38, 0), [Decimal(10**38 - 1), Decimal(1 - 10**38)], is_key=True),
    "tiny": Field(decimal(38, 38), [Decimal("1e-38"), Decimal("-0." + "9" * 38)]),
    "text": Field("string", ["", "\0", "a\0b", "\uffff\U0010ffff", "\r\n\"'\\", "NaN", LONG_TEXT], is_key=True),
    "data": Field("bytes", [b"", b"\0", b"\xff\xfe", b"\xed\xa0\x80", bytes(100_000)]),
    "day": Field(DATE, [FIRST_DAY, LAST_DAY], [-719_164, FIRST_DAY - 1, LAST_DAY + 1, -(2**31), 2**31 - 1], True),
    "at": Field(INSTANT, TIMES, NO_TIMES, True),
    "local": Field(logical("local-timestamp-micros"), TIMES, NO_TIMES, True),
    "nanos": Field(logical("timestamp-nanos"), [-(2**63), 2**63 - 1]),
    "numbers": Field(array(["null", "long"]), [[], [None], [2**63 - 1, None], [1] * 5000]),
    "times": Field(array(INSTANT), [[], TIMES], [[0, time] for time in NO_TIMES]),
    "days": Field(map_of(DATE), [{}, {"": FIRST_DAY, "\0": LAST_DAY}], [{"a": 0, "b": LAST_DAY + 1}]),
    "names": Field(
        map_of("string"), [{"a.b": "", "__class__": "", LONG_TEXT: ""}, dict.fromkeys(map(str, range(5000)), "")]
    ),
    "stops": Field(
        array(record("Stop", at=["null", INSTANT], by=map_of(array(INSTANT)))),
        [[{"at": time, "by": {"": [time]}} for time in TIMES], [{"at": None, "by": {}}]],
        [[{"at": None, "by": {"": [0, 2**63 - 1]}}]],
    ),
    "cube": Field(array(array(array("string"))), [[[], [[]]], [[["x"] * 10] * 10] * 10]),
    "link": Field(record("Link", next=["null", "Link"], day=DATE), [chain(6)], [{"next": None, "day": -719_164}]),
}
SCHEMA = record(
    id="string",
    amount="long",
    **{name: (["null", field.type], {"default": None}) for name, field in FIELDS.items()},
)
KEYS = [name for name, field in FIELDS.items() if field.is_key]
LEAVES = [name for name in FIELDS if name != "link"]


MOMENT, NO_EVENTS = timedelta(milliseconds=1), Feed("no-events", id="id", key="id", schema=SCHEMA)


@dataclass
class Kept:
    values: Any = None


def judge(record):
    """Quotes every value, as a careless validator might."""
    return fail("negative", repr(record)) if record.amount < 0 else PASS


def keep(_, record, state):
    state.values = [record.large, record.double, record.whole, record.text, record.data, record.day, record.at]
    return judge(record)


async def judge_later(_, record):
    return judge(record)


def hold_a_moment(_, record):
    return hold("moment", repr(record), deadline=MOMENT, expired=PASS)


def judge_frame(_, frame):
    return [fail("negative", repr(row)) if row["amount"] < 0 else None for row in frame.to_dict("records")]


def judge_column(_, record):
    detail = F.concat_ws("", *(record[name].cast("string") for name in ("data", "text", "double", "whole", "day")))
    return F.when(record["amount"] < 0, F.struct(F.lit("negative").alias("reason"), detail.alias("detail")))


def make(base, name="check", **members):
    return type(name, (base,), members)()


def suite(*others, mostly=1):
    positive = E.ExpectColumnValuesToBeBetween(column="amount", min_value=0)
    lenient = E.ExpectColumnValuesToNotBeNull(column="id", mostly=mostly)
    any_text = E.ExpectColumnValuesToMatchRegex(column="text", regex=r"^[^z]*\S*$")
    return ExpectationValidator([positive, lenient, any_text, *others])


class Kind(NamedTuple):
    """Validators that fail a negative amount. Those `given_everything` get each field as a Python value."""

    validators: Any
    given_everything: bool = True
    needs_spark: bool = False


# A new kind of validator needs only a line here.
KINDS = {
    "record": Kind(lambda: [make(Validator, check=lambda _, record: judge(record))]),
    "keyed": Kind(lambda: [make(KeyedValidator, key, key=key, state=Kept, check=keep) for key in KEYS]),
    "reserving": Kind(lambda: [make(ReservingValidator, key="at", state=Kept, check=keep)]),
    "async": Kind(lambda: [make(Validator, check=judge_later)]),
    "held": Kind(
        lambda: [
            make(Validator, "held", check=hold_a_moment),
            make(FrameValidator, check=judge_frame, requires=("held",)),
        ]
    ),
    "awaiting": Kind(
        lambda: [
            make(
                AwaitingValidator,
                feed=NO_EVENTS,
                deadline=MOMENT,
                check=lambda *_: PASS,
                expired=lambda _, record: judge(record),
            )
        ]
    ),
    "frame": Kind(lambda: [make(FrameValidator, check=judge_frame)]),
    "column": Kind(lambda: [make(ColumnValidator, check=judge_column), suite()], False, needs_spark=True),
    "row expectations": Kind(lambda: [suite()], False),
    "batch expectations": Kind(
        lambda: [
            suite(
                *(E.ExpectColumnValuesToBeUnique(column=name) for name in LEAVES),
                *(E.ExpectColumnMaxToBeBetween(column=name, max_value="2000-01-01") for name in ("day", "at")),
                *(E.ExpectColumnStdevToBeBetween(column=name, max_value=1) for name in ("large", "double", "whole")),
                mostly=0.9,
            )
        ]
    ),
}


def cases(seed):
    """Returns records, and whether Python can hold each: every extreme alone, some mixed, and plain ones between."""
    chance = random.Random(seed)
    found = [({name: value}, True) for name, field in FIELDS.items() for value in field.extremes]
    found += [({name: value}, False) for name, field in FIELDS.items() for value in field.beyond_python]
    for _ in range(20):
        found += [({name: chance.choice(FIELDS[name].extremes) for name in chance.sample(LEAVES, 4)}, True), ({}, True)]
    chance.shuffle(found)
    return [
        ({"id": str(id), "amount": chance.choice([1, -1]), **values}, fits) for id, (values, fits) in enumerate(found)
    ]


@pytest.mark.parametrize("name", KINDS)
def test_only_a_record_that_a_check_cannot_be_given_is_an_error(name, request):
    kind = KINDS[name]
    spark = request.getfixturevalue("spark") if kind.needs_spark else None
    records, fitting = zip(*cases(name), strict=True)
    harness = Harness(kind.validators(), schema=SCHEMA, id="id", spark=spark)
    harness.check_all(records)
    harness.advance(MOMENT)
    outcomes = [harness.outcome(each["id"]) for each in records]
    for given, fits, outcome in zip(records, fitting, outcomes, strict=True):
        if fits or not kind.given_everything:
            assert outcome.status == ("FAILED" if given["amount"] < 0 else "VALIDATED"), (list(given), outcome)
        elif outcome.status != "FAILED" or given["amount"] > 0:  # a suite's other parts may still fail it
            assert (outcome.status, set(outcome.reasons.values())) == ("ERROR", {"OverflowError"})
            assert all(detail.count(f"field {list(given)[-1]}") for detail in outcome.details.values())


@pytest.mark.slow
def test_a_job_on_spark_gets_past_every_extreme(site, registry):
    schema = {**SCHEMA, "fields": [*SCHEMA["fields"], {"name": "event", "type": ["null", CLOUD_EVENT]}]}
    schema_id = RegistryClient(registry.connection).register(f"{site.name}-value", json.dumps(schema))
    found = cases("job")
    create_topic(site.address, site.name)
    values = [frame(schema, {**given, "event": cloud_event("a", 3)}, schema_id) for given, _ in found]
    produce(site.address, site.name, [(None, value) for value in values])
    validators = [each for kind in KINDS.values() for each in kind.validators()]
    for number, validator in enumerate(validators):
        validator.name = "held" if validator.name == "held" else f"check{number}"
    site.bare().validate(site.name, id="id", validators=validators, into=f"{site.name}-status").run(once=True)
    statuses = {id: set(reasons) for id, *reasons in site.statuses()}
    for given, fits in found:
        reasons = statuses[given["id"]]
        assert ("negative" in reasons, "OverflowError" in reasons) == (given["amount"] < 0, not fits)


@pytest.mark.parametrize("id", KEYS)
def test_any_value_can_be_an_id(id):
    field = FIELDS[id]
    records = [{"id": "", "amount": 1, id: value} for value in (*field.extremes, *field.beyond_python)]
    outcomes = Harness(KINDS["record"].validators(), schema=SCHEMA, id=id).check_all(records)
    expected = ["DEAD_LETTER" if value in ("", LONG_TEXT) else "VALIDATED" for value in field.extremes]
    assert [outcome.status for outcome in outcomes] == expected + ["ERROR"] * len(field.beyond_python)


def test_a_batch_may_hold_nothing_else():
    for kind in (KINDS["record"], KINDS["frame"], KINDS["batch expectations"]):
        outcome = Harness(kind.validators(), schema=SCHEMA).check({"id": "", "amount": 1, "day": -719_164})
        assert outcome.status == "ERROR"


def test_a_long_run_of_records_that_raise_spoils_no_other():
    def check(_, frame):
        assert frame.amount.all()
        return [None] * len(frame)

    amounts = [0] * 120 + [1, 0, 1]
    outcomes = Harness([make(FrameValidator, check=check)], schema="amount long").check_all(
        {"amount": n} for n in amounts
    )
    assert [outcome.status == "VALIDATED" for outcome in outcomes] == list(map(bool, amounts))


def test_a_frame_validator_that_always_raises_is_not_called_for_each_record():
    calls = []
    broken = make(FrameValidator, check=lambda _, frame: calls.append(1) or frame["missing"])
    outcomes = Harness([broken], schema="amount long").check_all([{"amount": 1}] * 2000)
    assert {outcome.reasons["check"] for outcome in outcomes} == {"KeyError"}
    assert len(calls) < 500


def test_a_null_in_one_list_does_not_round_the_numbers_of_another():
    frame = to_frame(pa.array([{"numbers": [2**53 + 1]}, {"numbers": [None]}]))
    assert list(map(int, frame.numbers[0])) == [2**53 + 1]


JSON_VALUES = [
    *(b"1e400", b"-1e400", b"1e-400", b"-0", b"1e99", b"9" * 5000, b"0." + b"1" * 5000, b"1e" + b"9" * 30, b"NaN"),
    *(b"9223372036854775807", b"9223372036854775808", b"-9223372036854775808", b"18446744073709551616"),
    *(rb'"\ud800"', rb'"\udc00\ud800"', rb'"\ud800a"', rb'"\u0000"', b'"\0"', b'"\xff"', b'"\xed\xa0\x80"', b'""'),
    *(b'"NaN"', b'"-Infinity"', b'"0000-01-01"', b'"9999-12-31"', b'"2023-02-30"', b'"0000-01-01T00:00:00Z"'),
    *(b'"9999-12-31T23:59:59-23:59"', b'"0001-01-01T00:00:00+23:59"', '"١٢"'.encode(), b"null", b"true", b"[]", b"{}"),
    *(rb'{"\ud800": 1}', rb'{"": 1, "\u0000": 2}', b'{"a": 1, "a": 2}', b"[" + b"1," * 20_000 + b"1]"),
    *(b"[" * depth + b"]" * depth for depth in (60, 250, 900, 50_000)),
    *(b'{"v":' * depth + b"1" + b"}" * depth for depth in (60, 250, 900, 50_000)),
]
JSON_TYPES = "tinyint long float double decimal(38,0) decimal(38,38) string binary date timestamp timestamp_ntz"
JSON_SCHEMAS = [
    *(f"n int, v {kind}" for kind in (*JSON_TYPES.split(), "array<long>", "map<string,long>", "struct<v:date>")),
    *(
        {"type": "object", "properties": {"n": {"type": "integer"}, "v": value}}
        for value in (
            {},
            {"$ref": "#"},
            {"type": "number", "multipleOf": 0.1},
            {"type": "string", "format": "date-time", "pattern": "^.+$"},
            {"type": "array", "uniqueItems": True},
            {"type": "object", "additionalProperties": False},
        )
    ),
]


@pytest.mark.parametrize("schema", JSON_SCHEMAS, ids=str)
def test_any_json_is_refused_alone_or_can_be_handed_on(schema):
    """The Harness takes Python's values, so text that no such value gives goes to the decoder itself."""
    texts = [text for value in JSON_VALUES for text in (b'{"v": %s}' % value, b'{"n": 1}')]
    values, problems = Format("json", schema).resolve([], None).decoder().decode(pa.array(texts))
    values.validate(full=True)
    problems.validate(full=True)
    assert values.is_null().equals(problems.is_valid())
    objects = to_records(values.drop_null(), [None] * (len(values) - values.null_count))
    held = [each.n for each in objects if not isinstance(each, OverflowError)]
    assert held.count(1) == len(JSON_VALUES)
    assert len(to_frame(values.drop_null())) == len(held)


def cloud_event(id, levels):
    data = {"value": {"leaf": 1.5}}
    for _ in range(levels - 1):
        data = {"value": {"inner": [data]}}
    return {"attribute": {"id": id, "specversion": "1.0"}, "data": [data]}


def test_a_recursive_schema_runs_and_a_record_that_is_too_deep_is_a_dead_letter(spark):
    def check(_, event):
        data = event.data.member3[0]
        while "inner" in data.value:
            (data,) = data.value["inner"].member2
        return fail(str(data.value["leaf"].member3))

    validators = [
        make(Validator, "record", check=check),
        make(FrameValidator, "frame", check=lambda _, frame: [each["id"]["member2"] for each in frame.attribute]),
        make(ColumnValidator, "column", check=lambda _, event: event["attribute"]["id"]["member2"]),
    ]
    harness = Harness(validators, schema=CLOUD_EVENT, id="attribute.id.member2", spark=spark)
    events = [cloud_event("a", 1), cloud_event("b", 7), cloud_event("c", 6), cloud_event("a", 1)]
    a, b, c, again = harness.check_all(events)
    assert a.reasons == {"record": "1.5", "frame": "a", "column": "a"}
    assert (b.status, again.status) == ("DEAD_LETTER", "REPEAT")
    assert "nested deeper" in b.details[""]
    assert c.reasons == {"record": "1.5", "frame": "c", "column": "c"}
