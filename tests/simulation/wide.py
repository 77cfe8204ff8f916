"""A wide seed: three partitions in real files, with transactions, compaction and damage, and a narrow one's faults."""

from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from emberlog_broker.log.config import LogConfig
from emberlog_broker.log.errors import (
    CoordinatorFencedError,
    OutOfOrderSequenceError,
    ProducerFencedError,
    StorageError,
)
from emberlog_common.kafka.records.errors import CorruptBatchError
from emberlog_common.kafka.records.record import Record, build_batch
from tests.simulation.damage import harm_anywhere, harm_what_another_holds
from tests.simulation.file_disk import FileDisk, checked_bytes
from tests.simulation.history import Entry, History
from tests.simulation.node import Process
from tests.simulation.run import STORMY_SECONDS, Run
from tests.simulation.transactions import LEDGER, Coordinator, Producer, coordinate

_IN_MEMORY = "/dev/shm" if Path("/dev/shm").is_dir() else None  # where a sync costs nothing
_KEYS = 12
_DAMAGE_ERRORS = suppress(StorageError, CorruptBatchError)


class WideRun(Run):
    kind, partitions = "wide", 3
    fetches_at_once = True

    def __init__(self, seed, min_isr=None):
        self._folder = TemporaryDirectory(prefix="emberlog-simulation-", dir=_IN_MEMORY)
        super().__init__(seed, min_isr)
        self.history = History(self.counts)
        self.ever_harmed = set()  # partitions

    def new_disk(self):
        plain = {"segment_bytes": 800, "index_interval_bytes": 200, "retention_ms": -1}
        compacted = plain | {"cleanup_policy": "compact", "delete_retention_ms": 500, "min_cleanable_dirty_ratio": 0.1}
        configs = LogConfig(**plain), LogConfig(**compacted), LogConfig(**compacted | {"segment_bytes": 2000})
        return FileDisk(Path(self._folder.name, self.world.new_id().hex), configs, self.world, self.counts)

    def play(self):
        try:
            for name in self.random.choice(("ab", "abc", "abc", "abca")):
                Producer(self, name)
            self._attend()
            super().play()
            self.history.check_transactions()
            for index, state in enumerate(self.states):
                for node_id in state.replicas:
                    self._read(self.nodes[node_id].replica(index), recheck=True)
        finally:
            for node in self.nodes.values():
                node.kill()
            self._folder.cleanup()
        return self

    def _attend(self):
        """The coordinator does what is due, and now and then somebody reads a replica."""
        for node in self.leaders(LEDGER):
            node.receive(None, Process.at_replica, LEDGER, coordinate, Coordinator.tick)
        if replica := self.random.choice(list(self.nodes.values())).replica(self.random.randrange(self.partitions)):
            # A fetch trusts the offsets in bytes that its process has written or checked, and no checksum covers them.
            flipped = any(harm.kind == "flipped" for harm in replica.node.disk.harms_to(replica.index))
            with self.despite_damage(replica.index):
                self._read(replica, recheck=flipped)
        self.world.later(1, self._attend)

    def _read(self, replica, *, recheck):
        log = replica.log
        if recheck:
            checked_bytes(log)
        self.history.check_reader(replica.index, log, f"{log} on broker {replica.node.node_id}")

    def _all_in_sync(self):
        return super()._all_in_sync() and not self._harmed

    def _all_equal(self):
        replicas = [self.nodes[one].replica(index) for index, state in enumerate(self.states) for one in state.replicas]
        return self.history.is_settled and all(
            one and one.log.last_stable_offset == one.log.log_end_offset == self.committed_end(one.index)
            for one in replicas
        )

    # The damage

    @property
    def _harmed(self):
        return {node_id for node_id, node in self.nodes.items() if node.disk.harms}

    def despite_damage(self, index):
        return _DAMAGE_ERRORS if index in self.ever_harmed else super().despite_damage(index)

    def storm(self):
        if harm := self.random.choice((None, harm_anywhere, harm_anywhere, *[harm_what_another_holds] * 2)):
            for _ in range(self.random.choice((2, 5, 10))):
                self.world.later(self.random.uniform(0, STORMY_SECONDS - 1), self._aim, harm)
        super().storm()

    def _aim(self, harm):
        """One broker or all, as they run, or as they are killed, or once they have stopped."""
        random, index = self.random, self.random.randrange(self.partitions)
        for node_id in random.sample(self.states[index].replicas, random.choice((1, len(self.states[index].replicas)))):
            if end := random.choice((None, None, None, self.kill, self.stop)):
                end(self.nodes[node_id])
            self.world.later(end == self.stop, self._harm, harm, self.nodes[node_id], index)

    def _harm(self, harm, node, index):
        if node.node_id in self.states[index].replicas:
            harm(self, node, index)

    def may_lose_data(self, node):
        """Not while it may hold the only good copy of what another has lost."""
        return self._harmed <= self.damaged and super().may_lose_data(node)

    def reassign(self, node):
        if self._harmed <= self.damaged:
            super().reassign(node)

    # The writes

    def new_entry(self, value):
        return Entry(b"%d" % self.random.randrange(_KEYS), None if self.random.random() < 0.3 else b"%d" % value)

    def append(self, leader, value):
        if leader.index != LEDGER:
            entries = [self.new_entry(value) for _ in range(self.random.randint(1, 2))]
            records = [Record(0, self.world.clock(), entry.key, entry.value) for entry in entries]
            self.store_batch(leader, build_batch(records), entries)

    def store_batch(self, leader, batch, entries):
        """Returns False if the partition's producer state refuses it."""
        epoch = leader.role.state.leader_epoch
        with suppress(ProducerFencedError, CoordinatorFencedError, OutOfOrderSequenceError):
            if not (appended := leader.log.append(batch, epoch)).duplicate:
                self.history.note(leader.index, epoch, appended.base_offset, entries)
            return True
        return False

    # The promises

    def commit(self, leader):
        self.history.commit(leader.index, leader.log)

    def committed_end(self, index):
        return len(self.history.committed[index])

    def check_copy(self, node, state, index):
        """Only the offsets, for a read would find damage that the product should find. Readers check the records."""
        if log := node.disk.logs.get(index):
            end = self.committed_end(index)
            assert log.high_watermark <= end, f"broker {node.node_id} shows uncommitted records"
            if node.node_id in state.isr + state.elr and node.node_id not in self.damaged:
                assert log.log_end_offset >= end, f"broker {node.node_id} may be elected, but lacks committed records"
