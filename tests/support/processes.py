"""The command line as real processes, and what they leave behind."""

import os
import re
import signal
import subprocess
import sys
import uuid
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from tests.support.waiting import wait_for

ROOT = Path(__file__).parents[2]
EMBERLOG = [sys.executable, "-m", "emberlog"]
QUICK_JVM = "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC"
_TESTS_STARTED = psutil.Process().create_time()  # an older process is in no family, so its environment goes unread


def environment(**more):
    """Without what the tests' own Spark session has put there."""
    own = ("SPARK_", "PYSPARK_", "EMBERLOG_", "PYTHONPATH", "VIRTUAL_ENV")
    return {**{name: value for name, value in os.environ.items() if not name.startswith(own)}, **more}


class Family:
    """A process with all that descend from it, known by a mark in their environment even after it has gone."""

    def __init__(self, command, cwd, stdin=subprocess.DEVNULL, **variables):
        self._mark = uuid.uuid4().hex
        self._output = Path(cwd) / f"output-{self._mark}.txt"
        with self._output.open("w") as output:
            self.process = subprocess.Popen(
                list(map(str, command)),
                cwd=cwd,
                env=environment(TEST_FAMILY=self._mark, **variables),
                stdin=stdin,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()

    @property
    def output(self):
        return self._output.read_text()

    def members(self):
        found = []
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                if process.create_time() >= _TESTS_STARTED and process.environ().get("TEST_FAMILY") == self._mark:
                    found.append(process)
        return found

    def commands(self):
        with suppress(psutil.Error):
            return [" ".join(process.cmdline()) for process in self.members()]
        return []

    def press_ctrl_c(self):
        os.killpg(self.process.pid, signal.SIGINT)

    def finish(self, code=0, timeout=280):
        assert self.process.wait(timeout) == code, self.output
        return self.output

    def kill(self):
        while members := self.members():
            for process in members:
                with suppress(psutil.Error):
                    process.kill()
        self.process.wait()


def run(command, cwd, code=0, **variables):
    with Family(command, cwd, **variables) as family:
        return family.finish(code)


@contextmanager
def stack_up(cwd):
    """`emberlog up` on free ports. Gives the variables that lead other commands to it."""
    with Family([*EMBERLOG, "up", "--port", "0", "--registry-port", "0"], cwd) as up:
        wait_for(lambda: "Ready" in up.output or up.process.poll() is not None)
        broker, registry = (re.search(rf"{name}\s+(\S+)", up.output)[1] for name in ("Broker", "Registry"))
        yield {"EMBERLOG_BOOTSTRAP_SERVERS": broker, "EMBERLOG_REGISTRY_URL": registry}
        up.press_ctrl_c()
        up.finish()
