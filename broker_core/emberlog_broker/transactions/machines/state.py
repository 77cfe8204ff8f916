"""What a coordinator remembers: a ledger of immutable entries, each of which is one record of __transaction_state."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from enum import IntEnum
from typing import NamedTuple, TypeAlias

from emberlog_broker.metadata.topics import TopicPartition

MAX_EPOCH = 2**15 - 1
"""Never given to a producer: it is kept for the marker that fences the epoch before it."""


class ProducerEpoch(NamedTuple):
    id: int
    epoch: int


class TransactionState(IntEnum):
    """EMPTY or COMPLETE_* -> ONGOING -> PREPARE_* (decided; markers are due) -> COMPLETE_*. The numbers are Kafka's."""

    EMPTY = 0
    ONGOING = 1
    PREPARE_COMMIT = 2
    PREPARE_ABORT = 3
    COMPLETE_COMMIT = 4
    COMPLETE_ABORT = 5

    @property
    def label(self) -> str:
        return self.name.title().replace("_", "")


class EntryKind(IntEnum):
    """The version field of a record's key. Kafka skips the versions that it doesn't know."""

    TRANSACTION = 0
    SINK = 10001
    ATTEMPT = 10002


class EntryKey(NamedTuple):
    kind: EntryKind
    name: str
    producer_id: int = -1  # tells a sink's attempts apart


@dataclass(frozen=True, slots=True)
class Transaction:
    """The state of a transactional id, or of one task attempt of a sink."""

    name: str
    """The transactional id or the sink id."""
    producer: ProducerEpoch
    timeout_ms: int
    updated_ms: int
    state: TransactionState = TransactionState.EMPTY
    partitions: frozenset[TopicPartition] = frozenset()
    started_ms: int = -1
    previous: ProducerEpoch | None = None
    """Who the owner was before the last epoch bump, if it may have missed that. None if the bump fenced it."""
    next_producer_id: int | None = None
    """Takes over once the markers are written, when they use up the last epoch."""
    batch_id: int | None = None
    """Set for a sink's attempt, and only then."""
    fsync: bool = field(default=False, compare=False)
    """Whether the decision must be on disk before its markers, and they before the completion. Not stored."""

    @property
    def key(self) -> EntryKey:
        return (
            EntryKey(EntryKind.ATTEMPT, self.name, self.producer.id)
            if self.is_attempt
            else EntryKey(EntryKind.TRANSACTION, self.name)
        )

    @property
    def is_attempt(self) -> bool:
        return self.batch_id is not None

    @property
    def is_ending(self) -> bool:
        return self.state in (TransactionState.PREPARE_COMMIT, TransactionState.PREPARE_ABORT)

    @property
    def is_open(self) -> bool:
        return self.state is TransactionState.ONGOING or self.is_ending

    @property
    def committed(self) -> bool:
        return self.state in (TransactionState.PREPARE_COMMIT, TransactionState.COMPLETE_COMMIT)

    @property
    def successor(self) -> ProducerEpoch:
        """Who writes the next transaction."""
        return self.producer if self.next_producer_id is None else ProducerEpoch(self.next_producer_id, 0)


@dataclass(frozen=True, slots=True)
class SinkState:
    name: str
    one_off: bool
    updated_ms: int
    last_batch_id: int = -1
    run_id: str | None = None
    """Every ongoing attempt belongs to this run."""
    ended_runs: tuple[str, ...] = ()
    """The most recent ones, oldest first. Run ids have no order, so only this tells an old run from a new one."""

    @property
    def key(self) -> EntryKey:
        return EntryKey(EntryKind.SINK, self.name)


Entry: TypeAlias = Transaction | SinkState
Changes: TypeAlias = dict[EntryKey, Entry | None]
"""Stored as one batch, so all or nothing. None removes the entry."""


class TransactionLedger:
    """The entries of one partition of __transaction_state, in memory. Loading and live changes take the same path."""

    def __init__(self, now_ms: int) -> None:
        self.transactions: dict[str, Transaction] = {}
        self.sinks: dict[str, SinkState] = {}
        self._attempts: dict[str, dict[int, Transaction]] = {}
        self._heard_ms: dict[str, int] = {}
        self._loaded_ms = now_ms

    def apply(self, changes: Changes) -> None:
        for key, entry in changes.items():
            if entry is None:
                self._remove(key)
            elif isinstance(entry, SinkState):
                self.sinks[key.name] = entry
            elif entry.is_attempt:
                self._attempts.setdefault(key.name, {})[key.producer_id] = entry
            else:
                self.transactions[key.name] = entry

    def find(self, name: str, producer_id: int) -> Transaction | None:
        """Returns the attempt or transaction that a request with this transactional id and producer id means."""
        return self._attempts.get(name, {}).get(producer_id) or self.transactions.get(name)

    def attempt(self, sink_id: str, producer: ProducerEpoch) -> Transaction | None:
        attempt = self._attempts.get(sink_id, {}).get(producer.id)
        return attempt if attempt and attempt.producer == producer else None

    def attempts(self, sink_id: str) -> Collection[Transaction]:
        return self._attempts.get(sink_id, {}).values()

    def transactions_and_attempts(self) -> Iterator[Transaction]:
        yield from self.transactions.values()
        for attempts in self._attempts.values():
            yield from attempts.values()

    def hear_from(self, sink_id: str, now_ms: int) -> None:
        if sink_id in self.sinks:
            self._heard_ms[sink_id] = now_ms

    def silence_ms(self, sink_id: str, now_ms: int) -> int:
        """Counts from the load at most: nobody could reach the coordinator before that."""
        return now_ms - self._heard_ms.get(sink_id, self._loaded_ms)

    def _remove(self, key: EntryKey) -> None:
        if key.kind is EntryKind.TRANSACTION:
            self.transactions.pop(key.name, None)
        elif key.kind is EntryKind.SINK:
            self.sinks.pop(key.name, None)
            self._heard_ms.pop(key.name, None)
        elif attempts := self._attempts.get(key.name):
            attempts.pop(key.producer_id, None)
            if not attempts:
                del self._attempts[key.name]
