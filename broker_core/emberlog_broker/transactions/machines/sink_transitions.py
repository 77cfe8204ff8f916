"""The exactly-once sink's state machine. Each function reads the ledger and returns the changes to store.

- Every task attempt is a transaction of its own. One commit decides all of a sink's open attempts and records
  the batch id, in one batch of the log.
- A batch id at or below the last committed one begins nothing and commits nothing.
- A run that the sink has not seen takes over, and ends the run before it.
"""

from collections.abc import Callable, Collection, Set
from dataclasses import replace
from typing import NamedTuple

from emberlog_broker.metadata.topics import TopicPartition
from emberlog_broker.transactions.machines.state import (
    Changes,
    ProducerEpoch,
    SinkState,
    Transaction,
    TransactionLedger,
    TransactionState,
)
from emberlog_broker.transactions.machines.transitions import abort_attempt, decide
from emberlog_common.kafka.protocol.errors import ErrorCode, ProtocolError

MAX_OPEN_ATTEMPTS = 50_000
REMEMBERED_RUNS = 32
ONE_OFF_LINGER_MS = 600_000
"""How long a one-off sink can still answer a retried commit, and refuse a late task."""
_RESTORE = "emberlog-restore"
_RETIRING_BATCH = 2**62  # no query gets this far: committing it closes a sink for good


class Caller(NamedTuple):
    sink_id: str
    run_id: str
    one_off: bool = False


def begin(
    ledger: TransactionLedger,
    caller: Caller,
    batch_id: int,
    partitions: Set[TopicPartition],
    timeout_ms: int,
    now_ms: int,
    new_producer: Callable[[], ProducerEpoch],
) -> tuple[Changes, ProducerEpoch | None]:
    """The producer is None if the batch is already committed."""
    sink, changes = _enter(ledger, caller, batch_id, now_ms)
    if batch_id <= sink.last_batch_id:
        return changes, None
    if not changes and len(ledger.attempts(sink.name)) >= MAX_OPEN_ATTEMPTS:
        raise ProtocolError(ErrorCode.policy_violation, f"a sink may have {MAX_OPEN_ATTEMPTS} open attempts at most")
    attempt = Transaction(
        sink.name,
        new_producer(),
        timeout_ms,
        now_ms,
        TransactionState.ONGOING,
        frozenset(partitions),
        now_ms,
        batch_id=batch_id,
    )
    return {**changes, attempt.key: attempt}, attempt.producer


def commit(
    ledger: TransactionLedger,
    caller: Caller,
    batch_id: int,
    winners: Collection[ProducerEpoch],
    now_ms: int,
    *,
    fsync: bool = False,
) -> Changes:
    """Refuses with `invalid_txn_state` if a winner is not an ongoing attempt of this run and batch."""
    sink, changes = _enter(ledger, caller, batch_id, now_ms)
    if batch_id <= sink.last_batch_id:
        return changes
    took_over = bool(changes)
    changes |= _abort_ongoing(ledger, sink.name, now_ms)
    for producer in winners:
        attempt = ledger.attempt(sink.name, producer)
        if (
            took_over
            or attempt is None
            or attempt.state is not TransactionState.ONGOING
            or attempt.batch_id != batch_id
        ):
            raise ProtocolError(
                ErrorCode.invalid_txn_state,
                f"batch {batch_id} is not committed: the attempt of producer {producer.id} has expired or was aborted",
            )
        changes[attempt.key] = replace(decide(attempt, True, now_ms), fsync=fsync)
    return {**changes, sink.key: replace(sink, last_batch_id=batch_id, updated_ms=now_ms)}


def discard(ledger: TransactionLedger, caller: Caller, now_ms: int) -> Changes:
    """Aborts the caller's attempts. Its run may go on."""
    sink = ledger.sinks.get(caller.sink_id)
    return _abort_ongoing(ledger, sink.name, now_ms) if sink and sink.run_id == caller.run_id else {}


def abort(ledger: TransactionLedger, caller: Caller, now_ms: int) -> Changes:
    """Aborts the caller's attempts and ends its run, so that a task that is still on its way opens nothing."""
    sink = _sink(ledger, caller, now_ms)
    if caller.run_id in sink.ended_runs:
        return {}
    run_id = None if sink.run_id == caller.run_id else sink.run_id
    sink = replace(sink, run_id=run_id, ended_runs=_with_ended(sink, caller.run_id), updated_ms=now_ms)
    return {**discard(ledger, caller, now_ms), sink.key: sink}


def restored(ledger: TransactionLedger, sink: SinkState, now_ms: int) -> Changes:
    """The restore takes over as a run of its own. The next run may not skip the batches that the log has lost."""
    sink = replace(sink, run_id=_RESTORE, ended_runs=_with_ended(sink, sink.run_id), updated_ms=now_ms)
    return {**_abort_ongoing(ledger, sink.name, now_ms), sink.key: sink}


def has_expired(ledger: TransactionLedger, sink: SinkState, now_ms: int, expiration_ms: int) -> bool:
    """A streaming sink never expires: its last batch id must outlast any pause."""
    linger_ms = min(ONE_OFF_LINGER_MS, expiration_ms)
    return sink.one_off and not ledger.attempts(sink.name) and ledger.silence_ms(sink.name, now_ms) >= linger_ms


def _sink(ledger: TransactionLedger, caller: Caller, now_ms: int) -> SinkState:
    return ledger.sinks.get(caller.sink_id) or SinkState(caller.sink_id, caller.one_off, now_ms)


def _enter(ledger: TransactionLedger, caller: Caller, batch_id: int, now_ms: int) -> tuple[SinkState, Changes]:
    """Returns the sink with the caller's run as its own, and the changes that make it so, if any."""
    sink = _sink(ledger, caller, now_ms)
    if caller.run_id == sink.run_id:
        return sink, {}
    if caller.run_id in sink.ended_runs:
        raise ProtocolError(
            ErrorCode.producer_fenced, "this run of the sink is over: it was aborted, or another run took over"
        )
    if sink.run_id == _RESTORE and sink.last_batch_id + 1 < batch_id < _RETIRING_BATCH:
        raise ProtocolError(
            ErrorCode.invalid_txn_state,
            f"the checkpoint is ahead of the restored log, whose next batch is {sink.last_batch_id + 1}: "
            "use the checkpoint from the same backup",
        )
    sink = replace(sink, run_id=caller.run_id, ended_runs=_with_ended(sink, sink.run_id), updated_ms=now_ms)
    return sink, {**_abort_ongoing(ledger, sink.name, now_ms), sink.key: sink}


def _with_ended(sink: SinkState, run_id: str | None) -> tuple[str, ...]:
    return sink.ended_runs if run_id is None else (*sink.ended_runs, run_id)[-REMEMBERED_RUNS:]


def _abort_ongoing(ledger: TransactionLedger, sink_id: str, now_ms: int) -> Changes:
    ongoing = (attempt for attempt in ledger.attempts(sink_id) if attempt.state is TransactionState.ONGOING)
    return {attempt.key: abort_attempt(attempt, now_ms) for attempt in ongoing}
