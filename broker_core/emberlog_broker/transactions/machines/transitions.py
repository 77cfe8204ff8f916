"""The transaction state machine. Each function takes a state and the time, and returns the next state or refuses.

- A decision (PREPARE_*) is final. Whoever loads it writes its markers, and only then completes it.
- An abort that the producer did not ask for bumps the epoch, so its late writes are refused.
- From transaction version 2 on (KIP-890) every end bumps the epoch, so a late write or EndTxn cannot reach the next
  transaction. The epoch before the bump is then good only for repeating the call that caused it.
"""

from collections.abc import Callable, Set
from dataclasses import replace

from emberlog_broker.metadata.topics import TopicPartition
from emberlog_broker.transactions.machines.state import (
    MAX_EPOCH,
    ProducerEpoch,
    Transaction,
    TransactionLedger,
    TransactionState,
)
from emberlog_common.kafka.protocol.errors import ErrorCode, ProtocolError

NewProducerId = Callable[[], int]


def initialize(
    current: Transaction | None,
    name: str,
    claimed: ProducerEpoch | None,
    timeout_ms: int,
    now_ms: int,
    new_id: NewProducerId,
) -> Transaction:
    """InitProducerId. `claimed` is who the caller was, if it is no new instance.

    While the result is ending, the caller waits for its markers and asks again.
    """
    if current is None:
        return Transaction(name, ProducerEpoch(new_id(), 0), timeout_ms, now_ms, previous=claimed)
    if current.is_ending:
        return current
    if claimed is not None and claimed not in (current.producer, current.previous):
        raise _fenced(current)
    if current.state is TransactionState.ONGOING:
        return _bump(decide(current, False, now_ms), claimed, new_id)
    if claimed is not None and claimed == current.previous:  # it has missed a bump, and needs no other
        return Transaction(name, current.producer, timeout_ms, now_ms, previous=claimed)
    epoch = current.producer.epoch + 1
    producer = ProducerEpoch(current.producer.id, epoch) if epoch < MAX_EPOCH else ProducerEpoch(new_id(), 0)
    return Transaction(name, producer, timeout_ms, now_ms, previous=claimed)


def find(ledger: TransactionLedger, name: str, producer: ProducerEpoch) -> Transaction:
    current = ledger.find(name, producer.id)
    if current is not None:
        return current
    if name in ledger.sinks:
        raise _attempt_over()
    raise ProtocolError(ErrorCode.invalid_producer_id_mapping, "the transactional id is unknown, or has expired")


def add_partitions(
    current: Transaction, producer: ProducerEpoch, partitions: Set[TopicPartition], now_ms: int
) -> Transaction:
    _require_owner(current, producer)
    if current.is_ending:
        raise ProtocolError(ErrorCode.concurrent_transactions)
    if current.state is not TransactionState.ONGOING:
        current = replace(current, state=TransactionState.ONGOING, started_ms=now_ms, updated_ms=now_ms, previous=None)
    if partitions <= current.partitions:
        return current
    return replace(current, partitions=current.partitions | partitions, updated_ms=now_ms)


def verify_write(current: Transaction, producer: ProducerEpoch, partition: TopicPartition) -> None:
    """A write that no marker will follow would hold the partition's readers back for ever."""
    _require_owner(current, producer)
    if current.state is not TransactionState.ONGOING or partition not in current.partitions:
        raise ProtocolError(ErrorCode.invalid_txn_state, "the partition is not part of an open transaction")


def end(
    current: Transaction, producer: ProducerEpoch, committed: bool, now_ms: int, new_id: NewProducerId, *, bumps: bool
) -> Transaction:
    """EndTxn. A retry returns `current`."""
    if bumps and producer == current.previous and current.state is not TransactionState.EMPTY:
        if committed and not current.committed:
            raise _fenced(current)  # it timed out
    else:
        _require_owner(current, producer)
        if current.is_attempt:
            if committed:
                raise ProtocolError(ErrorCode.invalid_txn_state, "only its sink's commit can commit an attempt")
            return abort_attempt(current, now_ms)
        if current.state is TransactionState.ONGOING and not bumps:
            return decide(current, committed, now_ms)
        if bumps and current.is_ending:
            raise ProtocolError(ErrorCode.concurrent_transactions)
        # An abort is good with nothing open too: a write that would open the transaction may be on its way.
        if bumps and (current.state is TransactionState.ONGOING or not committed):
            return _bump(decide(current, committed, now_ms), producer, new_id)
        if bumps or current.state is TransactionState.EMPTY:
            raise ProtocolError(ErrorCode.invalid_txn_state, "no transaction is open")
    if committed != current.committed:
        raise ProtocolError(ErrorCode.invalid_txn_state, "the transaction has already ended the other way")
    return current


def decide(current: Transaction, committed: bool, now_ms: int) -> Transaction:
    return replace(
        current,
        state=TransactionState.PREPARE_COMMIT if committed else TransactionState.PREPARE_ABORT,
        updated_ms=now_ms,
    )


def abort_attempt(attempt: Transaction, now_ms: int) -> Transaction:
    return replace(
        decide(attempt, False, now_ms), producer=ProducerEpoch(attempt.producer.id, attempt.producer.epoch + 1)
    )


def has_timed_out(ledger: TransactionLedger, current: Transaction, now_ms: int) -> bool:
    if current.state is not TransactionState.ONGOING:
        return False
    elapsed_ms = ledger.silence_ms(current.name, now_ms) if current.is_attempt else now_ms - current.started_ms
    return elapsed_ms > current.timeout_ms


def time_out(current: Transaction, now_ms: int, new_id: NewProducerId) -> Transaction:
    if current.is_attempt:
        return abort_attempt(current, now_ms)
    return _bump(decide(current, False, now_ms), current.producer, new_id)


def complete(current: Transaction, now_ms: int) -> Transaction | None:
    """After the markers. Nothing of an attempt is kept."""
    if current.is_attempt:
        return None
    return replace(
        current,
        state=TransactionState.COMPLETE_COMMIT if current.committed else TransactionState.COMPLETE_ABORT,
        producer=current.successor,
        next_producer_id=None,
        partitions=frozenset(),
        updated_ms=now_ms,
    )


def has_expired(current: Transaction, now_ms: int, expiration_ms: int) -> bool:
    return not current.is_open and now_ms - current.updated_ms >= expiration_ms


def _bump(current: Transaction, previous: ProducerEpoch | None, new_id: NewProducerId) -> Transaction:
    producer = ProducerEpoch(current.producer.id, current.producer.epoch + 1)
    next_producer_id = new_id() if producer.epoch == MAX_EPOCH else None
    return replace(current, producer=producer, previous=previous, next_producer_id=next_producer_id)


def _require_owner(current: Transaction, producer: ProducerEpoch) -> None:
    if current.is_attempt and (producer != current.producer or current.is_ending):
        raise _attempt_over()
    if producer == current.producer:
        return
    if producer.id == current.producer.id or producer == current.previous:
        raise _fenced(current)
    raise ProtocolError(ErrorCode.invalid_producer_id_mapping, "the transactional id belongs to another producer id")


def _fenced(current: Transaction) -> ProtocolError:
    cause = f"its transaction timed out or a newer instance took over, and the epoch is now {current.producer.epoch}"
    return ProtocolError(ErrorCode.producer_fenced, f"the producer is fenced: {cause}")


def _attempt_over() -> ProtocolError:
    cause = "it timed out, its batch has ended, or another run took over"
    return ProtocolError(ErrorCode.producer_fenced, f"this attempt of the sink is over: {cause}")
