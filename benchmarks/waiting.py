"""The rate of a check that calls a slow service, and whether a batch's cost depends on how many records wait."""

import asyncio
import math
import statistics
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from datetime import timedelta
from itertools import count

from confluent_kafka import OFFSET_BEGINNING, Consumer, TopicPartition
from pyspark.sql import SparkSession

from benchmarks.batches import LARGEST_BATCH, RunningApp, app_on, running
from benchmarks.results import Comparison, in_turns
from benchmarks.rig import Rig
from benchmarks.servers import wait_for
from emberlog import PASS, AwaitingValidator, Feed, LocalStack, Validator, Verdict
from emberlog_pipelines.schemas import STATUS
from tests.support.avro import unframe

_LEAST_RATE = 300  # records a second
_SMALL_BATCH = 100  # records, and as many answers


class Slow(Validator):
    concurrency = 100

    async def check(self, payment: object) -> Verdict:
        await asyncio.sleep(0.2)
        return PASS


class Authorised(AwaitingValidator):
    deadline = timedelta(days=1)

    def __init__(self, topic: str) -> None:
        self.feed = Feed(topic, id="payment", key="payment", format="csv", schema="payment long")

    def check(self, payment: object, grant: object) -> Verdict:
        return PASS


def waiting(rig: Rig) -> Iterator[Comparison]:
    spark = rig.spark()
    with LocalStack(rig.new_folder()) as stack:
        yield _call_rate(spark, stack, rig)
        yield _batch_cost(spark, stack, rig.size(100_000, quick=2000), rig.repeats)


def _call_rate(spark: SparkSession, stack: LocalStack, rig: Rig) -> Comparison:
    calls, ids = rig.size(4000, quick=500), count()

    async def plain() -> float:
        slots, started = asyncio.Semaphore(Slow.concurrency), time.perf_counter()

        async def call() -> None:
            async with slots:
                await Slow().check(None)

        await asyncio.gather(*(call() for _ in range(calls)))
        return calls / (time.perf_counter() - started)

    with _validating(spark, stack, "calls", Slow()) as (job, wait_until_validated):

        def ours() -> float:
            payments, started = [str(next(ids)) for _ in range(calls)], time.perf_counter()
            job.write({"calls": payments})
            return calls / (wait_until_validated(payments) - started)

        rates = in_turns([ours, lambda: asyncio.run(plain())], rig.repeats)
    target = math.ceil(1000 * _LEAST_RATE / statistics.median(rates[1])) / 1000
    return Comparison("Calls of 200 ms, 100 at once", "records/s", *rates, "plain asyncio", "higher", target)


def _batch_cost(spark: SparkSession, stack: LocalStack, few: int, repeats: int) -> Comparison:
    with _crowded(spark, stack, "many", 10 * few) as with_many, _crowded(spark, stack, "few", few) as with_few:
        seconds = in_turns([with_many, with_few], repeats, repeats)
    name = f"A small batch beside {10 * few:,} waiting records"
    return Comparison(name, "s", *seconds, "a tenth of the records", "lower", 2)


@contextmanager
def _crowded(spark: SparkSession, stack: LocalStack, name: str, crowd: int) -> Iterator[Callable[[], float]]:
    """Gives a function that times a small batch. Its answers are for records from all over the crowd."""
    grants, ids, turns = f"{name}-grants", map(str, count()), count()
    with _validating(spark, stack, name, Authorised(grants)) as (job, wait_until_validated):

        def small_batch() -> float:
            answered = list(map(str, range(next(turns), crowd, crowd // _SMALL_BATCH)))
            job.write({name: [next(ids) for _ in answered], grants: answered})
            seconds = job.last_batch_seconds()
            wait_until_validated(answered)
            return seconds

        for start in range(0, crowd, LARGEST_BATCH):
            job.write({name: [next(ids) for _ in range(min(LARGEST_BATCH, crowd - start))]})
            job.last_batch_seconds()
        yield small_batch


@contextmanager
def _validating(
    spark: SparkSession, stack: LocalStack, name: str, validator: Validator | AwaitingValidator
) -> Iterator[tuple[RunningApp, Callable[[list[str]], float]]]:
    """Gives the job, and a function that tells the moment at which these records, and no others, had passed."""
    app, into = app_on(stack, spark, name), f"{name}-status"
    app.validate(name, id="id", validators=[validator], into=into, format="csv", schema="id long")
    settings = {"bootstrap.servers": stack.bootstrap_servers, "group.id": "none", "enable.auto.commit": False}
    with running(app) as job, closing(Consumer(settings)) as reader:
        reader.assign([TopicPartition(into, 0, OFFSET_BEGINNING)])

        def wait_until_validated(ids: list[str]) -> float:
            values = []

            def have_come() -> bool:
                job.check()
                values.extend(each.value() for each in reader.consume(10_000, 0) if not each.error())
                return len(values) >= len(ids)

            wait_for(have_come, "the statuses")
            moment, statuses = time.perf_counter(), [unframe(STATUS, value) for value in values]
            assert sorted(each["id"] for each in statuses) == sorted(ids), "other records got a status"
            assert {each["status"] for each in statuses} == {"VALIDATED"}, "a record did not pass"
            return moment

        yield job, wait_until_validated
