"""Whether a batch's cost depends on how much state there is, and whether state that expires stops growing."""

import json
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import timedelta
from functools import partial
from itertools import count
from pathlib import Path

from confluent_kafka import Producer
from pyspark.sql import SparkSession
from pyspark.sql.streaming import StreamingQuery

from benchmarks.results import FLAT, Comparison, in_turns
from benchmarks.rig import Rig, resident_megabytes
from benchmarks.servers import wait_for
from emberlog import PASS, App, KeyedValidator, LocalStack, Verdict

_SMALL_BATCH, _LONG_RUN_BATCH, _LARGEST_BATCH = 200, 5000, 50_000
# Spark keeps 100 batches and cleans up once a minute, which a run of minutes would never get past.
_CLEAN_UP_SOONER = {
    "spark.sql.streaming.minBatchesToRetain": "10",
    "spark.sql.streaming.stateStore.maintenanceInterval": "3s",
}


@dataclass
class Count:
    seen: int = 0


class Counter(KeyedValidator):
    key, state = "card", Count

    def check(self, payment: object, count: Count) -> Verdict:
        count.seen += 1
        return PASS


def state(rig: Rig) -> Iterator[Comparison]:
    spark = rig.spark(_CLEAN_UP_SOONER)
    with LocalStack(rig.new_folder()) as stack:
        yield from _batch_cost(spark, stack, rig.size(100_000, quick=2000), rig.repeats)
        yield from _long_run(spark, stack, rig.size(200, quick=4))


def _batch_cost(spark: SparkSession, stack: LocalStack, few: int, repeats: int) -> Iterator[Comparison]:
    day, turns = timedelta(days=1), count()
    with _running(spark, stack, "many", day) as with_many, _running(spark, stack, "few", day) as with_few:

        def small_batch(pay: Callable[[range], float], keys: int) -> float:
            return pay(range(next(turns), keys, keys // _SMALL_BATCH))

        with_many(range(10 * few))
        with_few(range(few))
        ways = [partial(small_batch, with_many, 10 * few), partial(small_batch, with_few, few)]
        seconds = in_turns(ways, repeats, repeats)
    yield Comparison(f"A small batch against {10 * few:,} keys", "s", *seconds, "a tenth of the keys", "lower", 2)


def _long_run(spark: SparkSession, stack: LocalStack, batches: int) -> Iterator[Comparison]:
    sizes, memory = [], []
    with _running(spark, stack, "long", timedelta(seconds=5)) as pay:
        for batch in range(batches):
            pay(range(batch * _LONG_RUN_BATCH, (batch + 1) * _LONG_RUN_BATCH))
            sizes.append(sum(map(_megabytes, (stack.data_dir / "checkpoints/long").rglob("*"))))
            memory.append(resident_megabytes(spark.sparkContext._gateway.proc.pid))
    quarter = batches // 4
    for name, samples in (("checkpoint", sizes), ("memory", memory)):
        sides = samples[-quarter:], samples[quarter : 2 * quarter]
        yield Comparison(
            f"Expiring keys, {name} in the last quarter", "MB", *sides, "the second quarter", "lower", FLAT
        )


def _megabytes(file: Path) -> float:
    with suppress(FileNotFoundError):  # Spark's clean-up runs meanwhile
        return file.stat().st_size / 1e6
    return 0


@contextmanager
def _running(spark: SparkSession, stack: LocalStack, name: str, keep: timedelta) -> Iterator[Callable[[range], float]]:
    """Gives a function that writes a payment for each card, waits for the verdicts, and tells the last batch's time."""
    where = {"bootstrap_servers": stack.bootstrap_servers, "registry_url": stack.registry_url}
    app = App(name, spark=spark, checkpoint=stack.data_dir / "checkpoints" / name, **where)
    counter, ids, written = Counter(), count(), 0
    counter.ttl = keep
    shape = {"format": "csv", "schema": "id long, card long"}
    app.validate(name, id="id", validators=[counter], into=f"{name}-status", repeat_window=keep, **shape).prepare()
    producer = Producer({"bootstrap.servers": stack.bootstrap_servers, "transactional.id": name})
    producer.init_transactions()

    def last_batch_seconds() -> float | None:
        check_running()
        for progress in (query.lastProgress for query in spark.streams.active if query.name == name):
            if progress and json.loads(progress.json)["sources"][0]["endOffset"]["offsets"][name]["0"] == written:
                return progress.durationMs["triggerExecution"] / 1000
        return None

    def pay(cards: range) -> float:
        nonlocal written
        for start in range(0, len(cards), _LARGEST_BATCH):
            producer.begin_transaction()  # so that the job sees them all at once
            for card in cards[start : start + _LARGEST_BATCH]:
                producer.produce(name, f"{next(ids)},{card}")
            producer.commit_transaction()
            written += len(cards[start : start + _LARGEST_BATCH]) + 1
        return wait_for(last_batch_seconds, "the verdicts", pause=0.1)

    with _in_background(spark, partial(app.run, quiet=True)) as check_running:
        yield pay


@contextmanager
def _in_background(spark: SparkSession, run: Callable[[], None]) -> Iterator[Callable[[], None]]:
    """Starts one query, and stops it at the end. Gives a function that raises if it has ended before."""
    others = {query.id for query in spark.streams.active}

    def own_query() -> StreamingQuery | None:
        check()
        return next((query for query in spark.streams.active if query.id not in others), None)

    def check() -> None:
        if job.done():
            raise RuntimeError(f"the job has ended: {job.exception()}")

    with ThreadPoolExecutor(1) as background:
        job = background.submit(run)
        query = wait_for(own_query, "the query to start", pause=0.2)
        try:
            yield check
        finally:
            query.stop()
