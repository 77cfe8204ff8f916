"""The order job as users submit it, and its results."""

import os
import subprocess
import sys
from contextlib import contextmanager

from emberlog import App
from emberlog_orders import model
from emberlog_orders.publishing import follow
from tests.support.processes import QUICK_JVM, ROOT


@contextmanager
def job(folder, stack, checkpoint, batch_size):
    submit = [sys.executable, "-m", "emberlog", "submit", "--driver-java-options", QUICK_JVM]
    options = [*stack, "--checkpoint", checkpoint, "--max-offsets-per-trigger", str(batch_size), "--once"]
    with (folder / "job.txt").open("w") as output:
        command = [*submit, ROOT / "jobs" / "order_validation.py", *options]
        no_second_chance = os.environ | {"EMBERLOG_MAX_RESTARTS": "0"}
        process = subprocess.Popen(command, cwd=folder, env=no_second_chance, stdout=output, stderr=output)
    try:
        yield process
    finally:
        process.terminate()
        process.wait()


def statuses(servers, registry_url):
    """As the oracle gives them. A status written twice would be there twice."""
    found = follow(App("reader", bootstrap_servers=servers, registry_url=registry_url), model.STATUS)
    return sorted([s["id"], s["status"], "+".join(sorted(one["check"] for one in s["failed_checks"]))] for s in found)
