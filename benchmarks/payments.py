"""A workload unlike the order job, so that tuning for one shows if it is not general: JSON, and many small pools."""

import json
import os
import random
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from benchmarks.jobs import OPENING, Workload, run, submitted
from benchmarks.results import Comparison
from benchmarks.rig import Rig
from benchmarks.sides import Measure, compare

_JOB = Path(__file__).with_name("payment_job.py")


def payments(rig: Rig) -> Iterator[Comparison]:
    count = rig.records or rig.size(300_000, quick=2000)
    work = _workload(OPENING + count)
    # Only Linux can confine the JVM's own threads to the core too.
    confined = ["taskset", "-c", str(min(os.sched_getaffinity(0)))] if sys.platform == "linux" else []
    sides = {
        "ours": submitted(rig, _JOB),
        "release": submitted(rig, _JOB, released=True),
        "spread": submitted(rig, _JOB, prefix=[f"EMBERLOG_BUCKETS={os.cpu_count()}"]),
        "single": submitted(rig, "--master", "local[1]", _JOB, prefix=["EMBERLOG_BUCKETS=1", *confined]),
    }
    measures = [
        Measure(f"Payment job, {count:,} payments", "rate", "payments/s", {"release": 2.5}),
        Measure("Payment job, a bucket for each core", "rate", "payments/s", {"single": None}, ours="spread"),
    ]
    ways = {name: partial(run, rig, work, side, count) for name, side in sides.items()}
    yield from compare(rig.chosen(ways), rig.repeats, measures)


def _workload(count: int) -> Workload:
    """An account has two cards and about ten payments, all in one partition, so their order settles every verdict."""
    rng, accounts = random.Random(0), [f"account-{number}" for number in range(count // 10)]
    limits = [{"id": account, "account": account, "cents": rng.randrange(30_000, 200_000)} for account in accounts]
    made_up = [
        {
            "id": f"payment-{number}",
            "card": f"{account}-{rng.randrange(2)}",
            "account": account,
            "cents": rng.randrange(100, 15_000),
            "merchant": f"merchant-{rng.randrange(5000)}",
            "country": "FR" if rng.random() < 0.05 else "GB",
            "second": 1_700_000_000 + number * 7200 // count,
        }
        for number, account in enumerate(rng.choices(accounts, k=count))
    ]
    feed, records = ([(each["account"], json.dumps(each).encode()) for each in some] for some in (limits, made_up))
    ids = [payment["id"].encode() for payment in made_up]
    return Workload("payments", "limits", "payment-status", "payment-verdicts", 2, ids, lambda _: (feed, records))
