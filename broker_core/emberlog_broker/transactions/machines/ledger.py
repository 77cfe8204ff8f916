"""The entries of one partition of __transaction_state, in memory. Loading and live changes take the same path."""

from collections.abc import Collection, Iterator

from emberlog_broker.transactions.machines.state import (
    Changes,
    EntryKey,
    EntryKind,
    ProducerEpoch,
    SinkState,
    Transaction,
)


class TransactionLedger:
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
