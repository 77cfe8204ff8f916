"""What the tests that kill a job share. EMBERLOG_KILL_ROUNDS=30 is the long run."""

import os
from contextlib import suppress

import psutil

ROUNDS = int(os.environ.get("EMBERLOG_KILL_ROUNDS", "3"))


def victims(rng):
    return (victim for _ in range(ROUNDS // 3) for victim in rng.sample(["driver", "worker", "broker"], 3))


def kill_a_worker(job, rng):
    """The busiest, so that it is likely to be in the middle of a task. Returns true if there was one."""
    with suppress(psutil.Error, ValueError):
        workers = [each for each in job.members() if "pyspark.worker" in each.cmdline() and not each.children()]
        max(workers, key=lambda each: (each.status() == psutil.STATUS_RUNNING, rng.random())).kill()
        return True
    return False
