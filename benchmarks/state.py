"""Whether a batch's cost depends on how much state there is, and whether state that expires stops growing."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import timedelta
from functools import partial
from itertools import count
from pathlib import Path

from pyspark.sql import SparkSession

from benchmarks.batches import LARGEST_BATCH, app_on, running
from benchmarks.results import FLAT, Comparison, in_turns
from benchmarks.rig import Rig, resident_megabytes
from emberlog import PASS, KeyedValidator, LocalStack, Verdict

_SMALL_BATCH, _LONG_RUN_BATCH = 200, 5000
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
    counter, ids = Counter(), count()
    counter.ttl = keep
    app, shape = app_on(stack, spark, name), {"format": "csv", "schema": "id long, card long"}
    app.validate(name, id="id", validators=[counter], into=f"{name}-status", repeat_window=keep, **shape)

    def pay(cards: range) -> float:
        for start in range(0, len(cards), LARGEST_BATCH):
            job.write({name: [f"{next(ids)},{card}" for card in cards[start : start + LARGEST_BATCH]]})
        return job.last_batch_seconds()

    with running(app) as job:
        yield pay
