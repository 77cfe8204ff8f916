"""Calls a validator's code for one record, and turns whatever happens into a finding."""

# Cython checks the C types, which mypy cannot read.
# mypy: disable-error-code="import-untyped, untyped-decorator"

from typing import Any

import cython
from cython.cimports.cpython.time import perf_counter

from emberlog_common.errors import StateError
from emberlog_pipelines.api.validators import time_limit_of
from emberlog_pipelines.api.verdicts import PASS, error, finding
from emberlog_pipelines.state.table_kernel import ABSENT, OpenPool

# What the codec raises for a state that user code left unfit to store.
_UNFIT = (TypeError, ValueError, OverflowError, RecursionError, AttributeError)
# After so many in a row, a validator is not called again in the round: it would take a time limit for each record.
_MOST_TIMEOUTS = cython.declare(cython.int, 20)


class Overdue(BaseException):
    """Is raised inside a call that has run past its time limit. `except Exception` in user code lets it through."""


@cython.final
@cython.cclass
class Caller:
    """Each way of calling adds to `findings`, unless the answer is a plain PASS. `decoded` may be an exception."""

    name = cython.declare(object, visibility="readonly")
    seconds = cython.declare(cython.double, visibility="readonly")
    _validator: Any
    _method: Any
    _limit: cython.double
    _started: cython.double  # zero between calls
    _timeouts: cython.int

    def __init__(self, validator: Any, method: Any) -> None:
        self.name, self._validator, self._method = validator.name, validator, method
        self._limit = time_limit_of(validator).total_seconds()

    def seconds_left(self) -> float:
        return self._started + self._limit - perf_counter() if self._started else float("inf")

    def call(self, argument: Any) -> Any:
        """Returns the method's own answer, or raises."""
        return self._within_limit(argument, ABSENT)

    def alone(self, decoded: Any, findings: Any) -> None:
        self._attempt(decoded, ABSENT, findings)

    def with_state(self, decoded: Any, states: Any, key: Any, record: Any) -> None:
        """The changes to the key's state are kept unless the finding is an ERROR."""
        state = ABSENT if key is None else states.get(key, record)
        if state is ABSENT:
            state = self._validator.state()
        findings = record.findings
        known: cython.Py_ssize_t = len(findings)
        if self._attempt(decoded, state, findings) and key is not None:
            try:
                states.put(key, states.codec.snapshot(state), record)
            except _UNFIT as unfit:
                findings[known:] = [finding(self.name, error(unfit), self._validator.severity)]

    def with_pool(self, decoded: Any, pools: Any, key: Any, findings: Any) -> Any:
        """Returns the pool, whose changes count once it is told to keep them."""
        pool = OpenPool(pools, key)
        known: cython.Py_ssize_t = len(findings)
        if self._attempt(decoded, pool.state, findings):
            try:
                pool.seal()
            except _UNFIT as unfit:
                findings[known:] = [finding(self.name, error(unfit), self._validator.severity)]
        return pool

    @cython.cfunc
    def _attempt(self, decoded: Any, state: Any, findings: Any) -> cython.bint:
        """Returns false for an ERROR."""
        try:
            answer = error(decoded) if isinstance(decoded, Exception) else self._within_limit(decoded, state)
        except StateError:
            raise  # tables are read while user code runs; their failure is the job's, not this record's
        except Exception as cause:
            answer = error(cause)
        if answer is PASS:
            return True
        findings.append(finding(self.name, answer, self._validator.severity, self._validator._part))
        return findings[-1].result != "ERROR"

    @cython.cfunc
    def _within_limit(self, decoded: Any, state: Any) -> Any:
        timeouts: cython.int = self._timeouts
        if timeouts >= _MOST_TIMEOUTS:
            raise TimeoutError(f"it was not called, as it had run out of time {timeouts} times in a row")
        self._timeouts, self._started = 0, perf_counter()
        try:
            return self._method(decoded) if state is ABSENT else self._method(decoded, state)
        except Overdue as overdue:
            self._timeouts, notes = timeouts + 1, getattr(overdue, "__notes__", ())
        except SystemExit as request:
            raise RuntimeError(f"it called exit({request.code!r})") from None
        finally:
            self.seconds += perf_counter() - self._started
            self._started = 0
        raise TimeoutError(", ".join([f"it took more than its `timeout`, {self._limit:g} s", *notes]))
