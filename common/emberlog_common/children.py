"""Servers that run as child processes and never outlive their parent, even one ended by `kill -9`."""

import signal
import subprocess
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from emberlog_common.errors import EmberlogError
from emberlog_common.files import make_directory, open_private

# The shell leaves a watcher behind and becomes the server. The watcher reads a pipe that only the parent holds,
# and ends its own process group when the pipe closes.
_WITH_LIFELINE = 'exec 3<&0; (read -r _ <&3; kill -s KILL 0) >/dev/null 2>&1 & exec "$@" </dev/null 3<&-'
_LARGEST_KEPT_LOG = 16 * 2**20


class Child:
    """A started server whose output goes to `log`. It has a session of its own, so Ctrl-C reaches only the parent."""

    def __init__(self, name: str, command: Sequence[str], log: Path) -> None:
        self.name, self.log = name, log
        make_directory(log.parent)
        if log.exists() and log.stat().st_size > _LARGEST_KEPT_LOG:
            log.replace(log.with_name(log.name + ".1"))
        with open_private(log, "ab") as output:
            self._log_start = output.tell()
            self.process = subprocess.Popen(
                ["/bin/sh", "-c", _WITH_LIFELINE, name, *command],
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=output,
                start_new_session=True,
                umask=0o077,  # ZooKeeper has no other way to keep its data private
            )

    @property
    def running(self) -> bool:
        return self.process.poll() is None

    def output(self) -> str:
        with self.log.open("rb") as log:
            log.seek(self._log_start)
            return log.read().decode(errors="replace")

    def wait_until(self, ready: Callable[[], bool], timeout: float = 120) -> None:
        deadline = time.monotonic() + timeout
        while not ready():
            if not self.running:
                raise EmberlogError(f"{self.name} did not start: {self.last_words()}")
            if time.monotonic() > deadline:
                raise EmberlogError(f"{self.name} did not start within {timeout:.0f} s; see {self.log}")
            time.sleep(0.05)

    def last_words(self) -> str:
        lines = [line for line in self.output().splitlines() if line.strip() and not line[0].isspace()]
        said = lines[-1].removeprefix("error: ") if lines else f"exit status {self.process.returncode}"
        return f"{said} (see {self.log})"

    def ask_to_stop(self) -> None:
        self.process.send_signal(signal.SIGCONT)
        self.process.terminate()

    def stop(self, timeout: float = 60) -> None:
        """Asks it to stop, and kills it if it has not after `timeout` seconds."""
        self.ask_to_stop()
        self.see_out(timeout)

    def see_out(self, timeout: float = 60) -> None:
        try:
            self.process.wait(timeout)
        except subprocess.TimeoutExpired:
            pass
        finally:
            self.kill()

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()
        assert self.process.stdin
        self.process.stdin.close()
