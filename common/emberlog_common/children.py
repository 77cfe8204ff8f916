"""Servers that run as child processes and never outlive their parent, even one ended by `kill -9`."""

import json
import logging
import os
import signal
import subprocess
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path

from emberlog_common import logs
from emberlog_common.errors import EmberlogError
from emberlog_common.files import make_directory, open_private

# The shell leaves a watcher behind and becomes the server. The watcher reads a pipe that only the parent holds,
# and ends its own process group when the pipe closes.
_WITH_LIFELINE = 'exec 3<&0; (read -r _ <&3; kill -s KILL 0) >/dev/null 2>&1 & exec "$@" </dev/null 3<&-'
_LARGEST_KEPT_LOG = 16 * 2**20
_LONGEST_PAUSE_SECONDS = 30
_STEADY_SECONDS = 60  # a service that ran this long is started again at once
_STOP_SECONDS = 45


class Child:
    """A started server. It has a session of its own, so Ctrl-C reaches only the parent.

    Its output goes to `log`. With no log, its stdout is a pipe for the parent to read, and its stderr is the parent's.
    """

    def __init__(self, name: str, command: Sequence[str], log: Path | None) -> None:
        self.name, self.log = name, log
        with ExitStack() as opened:
            output = None
            if log:
                make_directory(log.parent)
                if log.exists() and log.stat().st_size > _LARGEST_KEPT_LOG:
                    log.replace(log.with_name(log.name + ".1"))
                output = opened.enter_context(open_private(log, "ab"))
                self._log_start = output.tell()
            self.process = subprocess.Popen(
                ["/bin/sh", "-c", _WITH_LIFELINE, name, *command],
                stdin=subprocess.PIPE,
                stdout=output or subprocess.PIPE,
                stderr=output,
                errors="replace",
                start_new_session=True,
                umask=0o077,  # ZooKeeper has no other way to keep its data private
            )

    @property
    def running(self) -> bool:
        return self.process.poll() is None

    def output(self) -> str:
        """Returns what this run has written to the log."""
        assert self.log
        with self.log.open("rb") as log:
            log.seek(self._log_start)
            return log.read().decode(errors="replace")

    def wait_until(self, ready: Callable[[], bool], timeout: float = 120) -> None:
        deadline = time.monotonic() + timeout
        while not ready():
            if not self.running:
                raise EmberlogError(f"{self.name} did not start: {self.log_tail()}")
            if time.monotonic() > deadline:
                raise EmberlogError(f"{self.name} did not start within {timeout:.0f} s; see {self.log}")
            time.sleep(0.05)

    def log_tail(self) -> str:
        """Returns the log's last line that is no part of a stack trace, which usually says why the server ended."""
        lines = [line for line in self.output().splitlines() if line.strip() and not line[0].isspace()]
        said = lines[-1].removeprefix("error: ") if lines else f"exit status {self.process.returncode}"
        with suppress(ValueError, LookupError, TypeError):  # the log may be JSON
            said = json.loads(said)["message"]
        return f"{said} (see {self.log})"

    def ask_to_stop(self) -> None:
        self.process.send_signal(signal.SIGCONT)
        self.process.terminate()

    def stop(self, timeout: float = 60) -> None:
        self.ask_to_stop()
        self.wait_for_exit(timeout)

    def wait_for_exit(self, timeout: float = 60) -> None:
        """Kills the server if it has not ended after `timeout` seconds."""
        try:
            with suppress(subprocess.TimeoutExpired):
                self.process.wait(timeout)
        finally:
            self.kill()

    def kill(self) -> None:
        """Ends the server's whole process group, which holds any JVM that it started."""
        assert self.process.stdin
        if not self.process.stdin.closed:  # until then the watcher keeps the group's id from being used again
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()
        self.process.stdin.close()


def supervise(
    commands: Mapping[str, Sequence[str]], stop: threading.Event, on_line: Callable[[str, int, str], object]
) -> None:
    """Runs each service as a process, and starts it again when it ends, after a pause that grows to 30 seconds.

    A service prints a line once it is up. At the end each gets SIGTERM, and 45 seconds before it is killed.
    No service outlives this process, and the files that it makes are for their owner alone.

    >>> import threading
    >>> stop = threading.Event()
    >>> def show(name, pid, line):
    ...     print(f"{name}: {line}")
    ...     stop.set()
    >>> supervise({"greeter": ["sh", "-c", "echo hello; sleep 60"]}, stop, show)
    greeter: hello

    Args:
        commands: Each service's command line, by its name. It is looked up again at each start.
        stop: The function returns once this is set and the services have ended.
        on_line: Gets a service's name, its process id and each line that it prints, one call at a time.

    Raises:
        EmberlogError: A service ended before it had ever been up.
    """
    services: list[_Service] = []
    one_at_a_time = threading.Lock()

    def relay(name: str, pid: int, line: str) -> None:
        with one_at_a_time:
            on_line(name, pid, line)

    try:
        services.extend(_Service(name, commands, relay) for name in commands)
        while not stop.wait(0.1):
            for service in services:
                service.restart_if_due()
    finally:
        for service in services:
            service.child.ask_to_stop()
        for service in services:
            service.wait_for_exit()


class _Service:
    def __init__(self, name: str, commands: Mapping[str, Sequence[str]], on_line: Callable[[str, int, str], None]):
        self._name, self._commands, self._on_line = name, commands, on_line
        self._has_been_up, self._next_pause = False, 0.0
        self._restart_at: float | None = None
        self._start()

    def restart_if_due(self) -> None:
        now = time.monotonic()
        if self._restart_at is not None:
            if now >= self._restart_at:
                self._start()
        elif not self.child.running:
            self.wait_for_exit()
            if not self._has_been_up:
                raise EmberlogError(f"the {self._name} service did not start")
            pause = 0.0 if now - self._started_at > _STEADY_SECONDS else self._next_pause
            self._restart_at, self._next_pause = now + pause, min(2 * pause + 1, _LONGEST_PAUSE_SECONDS)
            status = self.child.process.returncode
            logs.say(f"{self._name} ended with status {status}, and starts again in {pause:g} s", logging.WARNING)

    def wait_for_exit(self) -> None:
        self.child.wait_for_exit(_STOP_SECONDS)
        self._reader.join(1)

    def _start(self) -> None:
        self.child = Child(self._name, self._commands[self._name], log=None)
        self._restart_at, self._started_at = None, time.monotonic()
        self._reader = threading.Thread(target=self._read, args=(self.child.process,), daemon=True)
        self._reader.start()

    def _read(self, process: subprocess.Popen[str]) -> None:
        assert process.stdout
        with process.stdout:
            for line in process.stdout:
                self._has_been_up = True
                self._on_line(self._name, process.pid, line.rstrip())
