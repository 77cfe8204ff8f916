"""Watches an App's queries: restarts one that fails, stops all on a signal, and turns a failure into one line."""

import logging
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress

from pyspark.errors import PySparkException, StreamingQueryException
from pyspark.sql.streaming.query import StreamingQuery

from emberlog_common import logs
from emberlog_common.errors import JobError
from emberlog_common.kafka.client.errors import BrokerUnavailableError
from emberlog_connectors.lag import publish_progress
from emberlog_connectors.spark.failures import Cause, root_cause
from emberlog_connectors.spark_internals.jvm import JvmError
from emberlog_connectors.spark_internals.signals import on_jvm_sigterm

_MAX_PAUSE_SECONDS = 60
_POLL_SECONDS = 0.1
_POLLS_PER_FENCE_CHECK = 10
_STARTING, _STOPPING = "it is starting", "it is stopping"

# A query changes the session's settings while it starts, and Apps in the background may share a session.
_one_start_at_a_time = threading.Lock()


class Supervised:
    """One query. Its restarts are counted since it last finished a batch."""

    def __init__(self, name: str, start: Callable[[], StreamingQuery], max_restarts: int) -> None:
        self.name, self._start, self._max_restarts = name, start, max_restarts
        self._query: StreamingQuery | None = None
        self._in_a_row, self._start_at = 0, 0.0
        self.failures = 0
        self.trouble: str | None = _STARTING  # why it is not running. It runs once a first trigger has ended

    @property
    def is_starting(self) -> bool:
        return self.trouble == _STARTING

    @property
    def is_restarting(self) -> bool:
        return self.trouble not in (None, _STARTING, _STOPPING)

    @property
    def has_started(self) -> bool:
        """Tells whether the query has opened its sources, or will try again. One that failed for good has not."""
        if not self.is_starting:
            return self.trouble != _STOPPING
        query = self._query
        return query is not None and not self.is_opening_sources and query.isActive

    @property
    def is_opening_sources(self) -> bool:
        query = self._query
        return query is not None and query.isActive and query.status["message"].startswith("Initializing")

    def is_done(self, check_fence: Callable[[], None], others: Sequence["Supervised"] = ()) -> bool:
        if self._query is None:
            # Spark's Python sources add to one unguarded map as they open. Two at once can spoil it for every task.
            if time.monotonic() >= self._start_at and not any(other.is_opening_sources for other in others):
                check_fence()
                self._restart()
            return False
        if self._query.isActive:
            if self.trouble and _has_ended_a_trigger(self._query):
                self.trouble = None
            return False
        failure = self._query.exception()
        if failure is not None:
            if any(progress.numInputRows for progress in self._query.recentProgress):
                self._in_a_row = 0
            self._query = None
            check_fence()
            self._failed(failure, root_cause(failure))
            return False
        self.trouble = None
        return True

    def anew(self) -> "Supervised":
        return Supervised(self.name, self._start, self._max_restarts)

    def stop(self) -> None:
        self.trouble = _STOPPING
        if self._query is not None:
            with suppress(PySparkException, JvmError, OSError):
                self._query.stop()
                # The listener is told later, and the process may be gone by then.
                if progress := self._query.lastProgress:
                    publish_progress(progress.json)

    def _restart(self) -> None:
        try:
            with _one_start_at_a_time:
                self._query = self._start()
        except BrokerUnavailableError as failure:
            self._failed(failure, Cause(f"{type(failure).__name__}: {failure}", is_final=False))
        except StreamingQueryException as failure:
            self._failed(failure, root_cause(failure))

    def _failed(self, failure: Exception, cause: Cause) -> None:
        self.failures += 1
        if cause.is_final or self._in_a_row >= self._max_restarts:
            raise JobError(f"{self.name} stopped: {cause.message}") from failure
        self.trouble = cause.message
        pause = min(2**self._in_a_row, _MAX_PAUSE_SECONDS)
        self._in_a_row, self._start_at = self._in_a_row + 1, time.monotonic() + pause
        logs.say(f"{self.name} failed, and starts again in {pause} s: {cause.message}", logging.WARNING)


def _has_ended_a_trigger(query: StreamingQuery) -> bool:
    """Spark calls a query active before its source has started. A trigger that finds nothing leaves no progress."""
    return query.status["message"].startswith("Waiting for") or query.lastProgress is not None


def supervise(queries: Sequence[Supervised], stop: threading.Event, check_fence: Callable[[], None]) -> None:
    """Returns when every query has ended by itself, or `stop` is set."""
    running, polls = list(queries), 0
    try:
        with on_jvm_sigterm(stop.set):
            while not stop.is_set() and (running := [one for one in running if not one.is_done(check_fence, queries)]):
                time.sleep(_POLL_SECONDS)
                if (polls := polls + 1) % _POLLS_PER_FENCE_CHECK == 0:
                    check_fence()
    except (JvmError, OSError) as failure:
        if not stop.is_set():  # under spark-submit, Ctrl-C ends the JVM too
            raise JobError(f"Spark stopped: {root_cause(failure).message}") from failure
    finally:
        for query in queries:
            query.stop()
