"""What the clients of a wide seed were promised, worked out with none of the product's rules."""

from collections import Counter, defaultdict
from typing import NamedTuple

from tests.support.logs import read_all


class Entry(NamedTuple):
    """What a leader wrote at one offset."""

    key: bytes | None = None
    value: bytes | None = None
    producer_id: int = -1
    transaction: int | None = None
    commits: bool | None = None  # set for a marker


class History:
    def __init__(self, counts):
        self.committed = defaultdict(list)  # by partition, an entry for each offset
        self.wanted = {}  # the number of writes of each transaction that its producer asked to commit
        self._outcomes = {}  # by transaction
        self._written = {}  # by partition, leader epoch and offset
        self._open = defaultdict(dict)  # by partition and producer id: the offsets that await a marker
        self._counts = counts

    def note(self, index, leader_epoch, offset, entries):
        self._written |= {(index, leader_epoch, at): entry for at, entry in enumerate(entries, offset)}

    def commit(self, index, log):
        known, unmarked = self.committed[index], self._open[index]
        for offset in range(len(known), log.high_watermark):
            known.append(entry := self._written[index, log.epochs.epoch_at(offset), offset])
            self._counts["records"] += 1
            if entry.transaction is not None:
                unmarked.setdefault(entry.producer_id, []).append(offset)
            elif entry.commits is not None:
                for marked in unmarked.pop(entry.producer_id, ()):
                    self.end(known[marked].transaction, entry.commits)

    def end(self, transaction, commits):
        """A marker, or the answer to its producer, says how it ended."""
        if transaction not in self._outcomes:
            self._counts["transactions committed" if commits else "transactions aborted"] += 1
        assert self._outcomes.setdefault(transaction, commits) == commits, "a transaction ended both ways"
        assert transaction in self.wanted or not commits, "a transaction was committed against its producer's will"

    @property
    def is_settled(self):
        return not any(self._open.values())

    def check_transactions(self):
        stored = Counter(entry.transaction for entries in self.committed.values() for entry in entries)
        for transaction, writes in self.wanted.items():
            assert not self._outcomes.get(transaction) or stored[transaction] == writes, "a transaction is not whole"

    def check_reader(self, index, log, who):
        """Reads the whole log as a read_committed consumer does."""
        read = {record.offset: (record.key, record.value) for record in read_all(log, committed=True)}
        end, unmarked = log.last_stable_offset, self._open[index].values()
        assert all(offsets[0] >= end for offsets in unmarked), f"{who} shows an open transaction"
        visible = {
            offset: (entry.key, entry.value)
            for offset, entry in enumerate(self.committed[index])
            if entry.commits is None and (entry.transaction is None or self._outcomes.get(entry.transaction))
        }
        assert read.items() <= visible.items(), f"{who} shows uncommitted records, or aborted ones"
        latest = {key: offset for offset, (key, _) in visible.items()}
        keys = {key for key, _ in read.values()}
        for offset, (key, value) in visible.items():
            if offset < end and offset not in read and (not log.config.compact or latest[key] == offset):
                is_tombstone = log.config.compact and value is None
                assert is_tombstone, f"{who} lacks committed records, at offset {offset}"
                assert key not in keys, f"{who} has brought back a deleted key"
                self._counts["tombstones seen gone"] += 1
