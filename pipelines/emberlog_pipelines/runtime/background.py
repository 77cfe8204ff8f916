"""Runs an App on a thread of its own, for `App.start`."""

import atexit
import logging
import threading
from collections.abc import Callable
from typing import Literal

from emberlog_common import logs
from emberlog_connectors.spark.running import Supervised

Status = Literal["starting", "running", "restarting", "stopping", "stopped", "failed"]

# It runs until the event is set, and adds its queries to the list before it starts them.
Work = Callable[[threading.Event, list[Supervised]], None]

_POLL_SECONDS = 0.05
_active: dict[str, "AppRun"] = {}  # by the App's name, which Spark allows only one running query to have


class AppRun:
    """An App that runs in the background, until it is stopped, fails for good, or the program ends."""

    error: BaseException | None  # why it failed

    def __init__(self, name: str, work: Work) -> None:
        """Returns once the queries have started: until then they change the session's settings."""
        self._name, self.error = name, None
        self._stop, self._ended, self._returned = threading.Event(), threading.Event(), threading.Event()
        self._queries: list[Supervised] = []
        _active[name] = self
        atexit.register(self.stop)  # the last to register goes first, so the JVM is still there
        threading.Thread(target=self._run, args=(work,), name=f"emberlog-{name}", daemon=True).start()
        try:
            while not self.wait(_POLL_SECONDS) and not (self._queries and all(q.has_started for q in self._queries)):
                pass
        except BaseException:
            self.stop()  # the caller gets no handle to stop it with
            raise
        self._returned.set()

    @property
    def status(self) -> Status:
        """A query is "starting" until its first trigger has ended, and so is it "restarting" after a failure."""
        if self._ended.is_set():
            return "failed" if self.error else "stopped"
        if self._stop.is_set():
            return "stopping"
        if any(query.is_restarting for query in self._queries):
            return "restarting"
        return "starting" if any(query.is_starting for query in self._queries) else "running"

    def stop(self) -> None:
        """Stops the App, and returns when it has stopped. Its next run does an unfinished batch again."""
        self._stop.set()
        self._ended.wait()

    def wait(self, timeout: float | None = None) -> bool:
        """Waits for the App's end, or for `timeout` seconds, and tells whether it has ended. Raises its `error`."""
        has_ended = self._ended.wait(timeout)
        if has_ended and self.error:
            raise self.error
        return has_ended

    def __repr__(self) -> str:
        reason = self.error or next((query.trouble for query in self._queries if query.is_restarting), None)
        return f"<{self._name}: {self.status}{f': {reason}' if reason else ''}>"

    def _run(self, work: Work) -> None:
        try:
            work(self._stop, self._queries)
        except BaseException as failure:
            self.error = failure
            if self._returned.is_set():  # nobody may be waiting
                logs.say(f"{self._name} has ended: {failure}", logging.ERROR, prefix="error: ")
        finally:
            atexit.unregister(self.stop)
            if _active.get(self._name) is self:
                del _active[self._name]
            self._ended.set()


def stop_earlier_run(name: str) -> None:
    """A notebook's cell that runs again has lost its handle, and the earlier run holds the query's name and port."""
    if earlier := _active.get(name):
        logs.say(f"{name}: stopping its earlier run in this process")
        earlier.stop()
