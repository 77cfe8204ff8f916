"""Calls a validator's code for one record, and turns whatever happens into a finding."""

# Cython checks the C types, which mypy cannot read.
# mypy: disable-error-code="import-untyped, untyped-decorator"

from typing import Any

import cython
from cython.cimports.cpython.time import perf_counter

from emberlog_common.errors import StateError
from emberlog_pipelines.api.verdicts import PASS, error, finding
from emberlog_pipelines.state.table_kernel import ABSENT, OpenPool

# What the codec raises for a state that user code left unfit to store.
_UNFIT = (TypeError, ValueError, OverflowError, RecursionError, AttributeError)


@cython.final
@cython.cclass
class Caller:
    """Each way of calling adds to `findings`, unless the answer is a plain PASS. `decoded` may be an exception."""

    name = cython.declare(object, visibility="readonly")
    seconds = cython.declare(cython.double, visibility="readonly")
    _validator: Any
    _method: Any

    def __init__(self, validator: Any, method: Any) -> None:
        self.name, self._validator, self._method = validator.name, validator, method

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
                findings[known:] = [finding(self.name, error(unfit))]

    def with_pool(self, decoded: Any, pools: Any, key: Any, findings: Any) -> Any:
        """Returns the pool, whose changes count once it is told to keep them."""
        pool = OpenPool(pools, key)
        known: cython.Py_ssize_t = len(findings)
        if self._attempt(decoded, pool.state, findings):
            try:
                pool.seal()
            except _UNFIT as unfit:
                findings[known:] = [finding(self.name, error(unfit))]
        return pool

    @cython.cfunc
    def _attempt(self, decoded: Any, state: Any, findings: Any) -> cython.bint:
        """Returns false for an ERROR."""
        start: cython.double = perf_counter()
        try:
            if isinstance(decoded, Exception):
                answer = error(decoded)
            else:
                answer = self._method(decoded) if state is ABSENT else self._method(decoded, state)
        except StateError:
            raise  # tables are read while user code runs; their failure is the job's, not this record's
        except Exception as cause:
            answer = error(cause)
        self.seconds += perf_counter() - start
        if answer is PASS:
            return True
        findings.append(finding(self.name, answer, self._validator.severity, self._validator._part))
        return findings[-1].result != "ERROR"
