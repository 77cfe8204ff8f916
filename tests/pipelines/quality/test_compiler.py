"""The compiled expressions against Great Expectations, through its public API and through our engine."""

import random
import re
from datetime import UTC, date, datetime
from decimal import Decimal

import great_expectations as gx
import pandas as pd
import pyarrow as pa
import pytest
from great_expectations import expectations as E
from great_expectations.expectations.row_conditions import Column
from pyspark.sql import functions as F

from emberlog_pipelines.quality.compiler import compile_expectation
from emberlog_pipelines.quality.conditions import rows_where
from emberlog_pipelines.quality.engine import failing_rows
from emberlog_pipelines.quality.fields import fields_of, fit
from emberlog_pipelines.quality.patterns import for_java
from emberlog_pipelines.quality.suite import columns_of

NAN, INF = float("nan"), float("inf")
NOON = datetime(2024, 6, 1, 12, tzinfo=UTC)
TEXTS = ["", "a", "A", "ab", "a\n", "a\r", "\n", "12", "١٢", "é", "😀", "a b", "a\xa0b", "a@b.co", "[&&]", "NaN"]
VALUES = {
    "n": (pa.int64(), [-(2**63), -1, 0, 1, 2, 3, 2**53, 2**53 + 1, 2**63 - 1]),
    "m": (pa.int32(), [-1, 0, 1, 2]),
    "x": (pa.float64(), [-INF, -0.0, 0.0, 0.1, 1.0, 2.5, INF, NAN]),
    "y": (pa.float32(), [0.0, 0.1, 1.0, NAN]),
    "price": (pa.decimal128(12, 2), [Decimal(text) for text in ("0", "0.01", "0.10", "0.30", "19.99", "20")]),
    "s": (pa.string(), TEXTS),
    "t": (pa.string(), ["a", "é", "\uffff", "😀"]),
    "flag": (pa.bool_(), [True, False]),
    "day": (pa.date32(), [date(1500, 1, 1), date(2024, 5, 31), date(2024, 6, 1), date(2024, 6, 2)]),
    "at": (
        pa.timestamp("us", "UTC"),
        [NOON.replace(hour=0), NOON, NOON.replace(microsecond=1), NOON.replace(year=9000)],
    ),
    "tags": (pa.list_(pa.string()), [[], ["a"]]),
    "to": (pa.struct([("zip", pa.string())]), [{"zip": "12"}, {"zip": "x"}, {"zip": None}]),
    "ev.code": (pa.int32(), [1, 2]),
    "kind": (pa.string(), ["a"]),
    "Kind": (pa.string(), ["b"]),
}
RECORD = pa.struct([(name, kind) for name, (kind, _) in VALUES.items()])
FIELDS = fields_of(RECORD)

COMPILED = [
    *(E.ExpectColumnValuesToNotBeNull(column=column) for column in ("n", "x", "s", "at", "tags", "to.zip", "ev.code")),
    E.ExpectColumnValuesToBeNull(column="y"),
    *(
        E.ExpectColumnValuesToBeBetween(
            column=column, min_value=low, max_value=high, strict_min=strict, strict_max=strict
        )
        for strict in (False, True)
        for column, low, high in [
            ("n", 0, 2),
            ("n", 0.5, 2.5),
            ("n", None, 2**53),
            ("x", 0, 2.5),
            ("x", 0.1, None),
            ("y", None, 0.1),
            ("price", 0.01, 19.99),
            ("day", "2024-05-31", date(2024, 6, 1)),
            ("at", date(2024, 6, 1), NOON),
            ("at", "2024-06-01T14:00:00+02:00", None),
        ]
    ),
    *(
        expectation(column=column, value_set=members)
        for expectation in (E.ExpectColumnValuesToBeInSet, E.ExpectColumnValuesToNotBeInSet)
        for column, members in [
            ("n", [1, 2.0, 2**53 + 1]),
            ("x", [0, 0.1, INF]),
            ("price", [0.3, 20]),
            ("s", ["a", "", "😀"]),
            ("flag", [True]),
            ("day", ["2024-06-01"]),
            ("at", [NOON]),
        ]
    ),
    E.ExpectColumnValueLengthsToBeBetween(column="s", min_value=1, max_value=2),
    E.ExpectColumnValueLengthsToBeBetween(column="s", min_value=1, strict_min=True),
    E.ExpectColumnValueLengthsToEqual(column="s", value=1),
    *(E.ExpectColumnValuesToMatchRegex(column="s", regex=regex) for regex in ("^a$", r"^\d+$", r"\s", "^.$", "b")),
    E.ExpectColumnValuesToNotMatchRegex(column="to.zip", regex=r"\D"),
    E.ExpectColumnValuesToMatchRegexList(column="s", regex_list=["a", "b"], match_on="all"),
    E.ExpectColumnValuesToMatchRegexList(column="s", regex_list=["b", "1"]),
    E.ExpectColumnValuesToNotMatchRegexList(column="s", regex_list=["b", "1"]),
    *(
        expectation
        for a, b, ignore in [
            ("n", "m", "both_values_are_missing"),
            ("x", "y", "neither"),
            ("s", "t", "either_value_is_missing"),
            ("t", "s", "neither"),
        ]
        for expectation in (
            E.ExpectColumnPairValuesToBeEqual(column_A=a, column_B=b, ignore_row_if=ignore),
            E.ExpectColumnPairValuesAToBeGreaterThanB(column_A=a, column_B=b, ignore_row_if=ignore, or_equal=a < b),
        )
    ),
]


@pytest.fixture(scope="module")
def table():
    chance = random.Random(6)
    rows = [{name: chance.choice([*values, None]) for name, (_, values) in VALUES.items()} for _ in range(600)]
    return pa.Table.from_struct_array(pa.array(rows, RECORD))


@pytest.fixture(scope="module")
def failed_in_spark(spark, table):
    records = spark.createDataFrame(pa.table({"row": range(len(table)), "record": table.to_struct_array()}))
    conditions = [compile_expectation(fit(each, FIELDS, "test"), FIELDS)(F.col("record")) for each in COMPILED]
    rows = records.select("row", *conditions).collect()
    return [{row[0] for row in rows if row[number]} for number in range(1, len(COMPILED) + 1)]


@pytest.fixture(scope="module")
def frame(table):
    exact = {pa.int64(): pd.Int64Dtype(), pa.int32(): pd.Int32Dtype()}
    return table.flatten().to_pandas(types_mapper=exact.get)


@pytest.fixture(scope="module")
def oracle(table, frame):
    """The records as a user would hand them to Great Expectations, with exact integers and decimals as doubles."""
    integers = {name: pd.Series(table[name].to_pylist(), dtype=object) for name in ("n", "m")}
    plain = frame.assign(**integers).astype({"price": float, "y": float})
    context = gx.get_context(mode="ephemeral")
    context.variables.progress_bars = {"globally": False}
    asset = context.data_sources.add_pandas("oracle").add_dataframe_asset("records")
    return asset.add_batch_definition_whole_dataframe("all").get_batch({"dataframe": plain})


@pytest.mark.parametrize(
    "number", range(len(COMPILED)), ids=[f"{each.expectation_type}-{columns_of(each)[0]}" for each in COMPILED]
)
def test_spark_fails_the_rows_that_great_expectations_does(number, failed_in_spark, oracle, frame):
    expectation = fit(COMPILED[number], FIELDS, "test")
    expected = set(oracle.validate(expectation, result_format="COMPLETE").result["unexpected_index_list"])
    assert 0 < len(expected) < len(frame)
    assert failed_in_spark[number] == expected
    assert failing_rows(expectation, frame) == dict.fromkeys(expected)


@pytest.mark.parametrize(
    "expectation",
    [
        E.ExpectColumnValuesToBeInSet(column="n", value_set=[1, "1"]),
        E.ExpectColumnValuesToBeInSet(column="s", value_set=[1]),
        E.ExpectColumnValuesToBeBetween(column="n", max_value=1e30),
        E.ExpectColumnValuesToMatchRegex(column="n", regex="1"),
        E.ExpectColumnValuesToMatchRegex(column="s", regex="(?i)a"),
        E.ExpectColumnValuesToNotBeNull(column="s", row_condition=Column("m") > 0),
        E.ExpectColumnPairValuesToBeEqual(column_A="n", column_B="x"),
        E.ExpectMulticolumnSumToEqual(column_list=["x", "y"], sum_total=1),
        E.ExpectColumnValuesToBeJsonParseable(column="s"),
        E.ExpectColumnValuesToBeNull(column="kind"),
    ],
    ids=lambda expectation: expectation.expectation_type,
)
def test_what_spark_might_judge_otherwise_is_left_to_great_expectations(expectation, frame):
    assert compile_expectation(expectation, FIELDS) is None
    assert not any(failing_rows(fit(expectation, FIELDS, "test"), frame).values())


CONDITIONS = [
    *("s IS NOT NULL", "S is null", "flag", "NOT flag", "flag IS NOT TRUE", "flag = 'true'", "to.zip = '12'"),
    *("`ev.code` == 1", "m <> 1", "NOT (m != 1 AND flag)", "NOT (m > 0 OR flag)", "n <=> m", "s IS DISTINCT FROM t"),
    *("n > 9007199254740992", "m = '1'", "m IN (1, 2)", "m NOT IN (1, 2)", "NOT m IN (1, NULL) OR flag", "s < t"),
    *("price BETWEEN 0.1 AND 19.99", "m NOT BETWEEN -1 AND 0", "m % 2 = -1", "-m * 2 + 1 > m / 2 - 1", "abs(m) = 1"),
    *("day >= '2024-06-01'", "day = DATE '2024-06-01'", "at > '2024-06-01T12:00:00Z'", "coalesce(m, 1) = 1"),
    *("at = TIMESTAMP '2024-06-01 14:00:00+02:00'", "s LIKE 'a_'", "s NOT LIKE '%a%b%'", "s ILIKE 'a%'", 's = "a"'),
    *(r"s RLIKE '^\\d+$'", "length(trim(s)) = 1", "upper(s) = 'A'", "lower(s) = s"),
    *("isnull(s)", "isnotnull(s)", "tags IS NULL"),
]


def test_a_row_condition_chooses_the_rows_that_spark_does(spark, table, frame):
    chosen = spark.createDataFrame(table.drop_columns("Kind")).select(*map(F.expr, CONDITIONS)).collect()
    plain = frame.astype({"price": float})
    for condition, answers in zip(CONDITIONS, zip(*chosen, strict=True), strict=True):
        assert any(answers), condition
        assert rows_where(condition, plain) == [answer is True for answer in answers], condition


def test_java_finds_what_python_finds(spark):
    chance = random.Random(3)
    atoms = [
        *"ab1.é😀^$ ",
        r"\d",
        r"\D",
        r"\w",
        r"\W",
        r"\s",
        r"\S",
        r"\Z",
        r"\.",
        "[a-b&]",
        r"[^\W1]",
        r"[^\Sa]",
        "[^a]",
    ]
    atoms += ["(a|b1)", "(?P<x>a?b)", "(a|)", "(?:^|a)", "a{,2}", "{"]
    repeats = ["", "", "", "*", "+", "?", "{2}", "+?", "{1,}"]
    patterns = {}
    while len(patterns) < 500:
        pattern = "".join(chance.choice(atoms) + chance.choice(repeats) for _ in range(chance.randint(1, 4)))
        if java := for_java(pattern):
            patterns[pattern] = java
    texts = [*TEXTS, *("".join(chance.choices("aab1é😀 \n\r_²\x1c\x85", k=chance.randint(1, 5))) for _ in range(100))]
    found = F.transform("texts", lambda text: F.rlike(text, "java"))
    cases = spark.createDataFrame(pa.table({"java": list(patterns.values()), "texts": [texts] * len(patterns)}))
    for pattern, (answers,) in zip(patterns, cases.select(found).collect(), strict=True):
        assert answers == [bool(re.search(pattern, text)) for text in texts], pattern


@pytest.mark.parametrize("pattern", ["(a|bc)*", r"\bword", r"(a)\1", "(?=a)", "(?s:.)", "a{1,9999}", "("])
def test_some_patterns_stay_in_python(pattern):
    assert for_java(pattern) is None
