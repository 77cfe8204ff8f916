"""Transactional producers, and the brokers' side of them: the product's transitions, wired to the simulated world.

They speak transaction version 2 (KIP-890): a write joins its partition to the transaction, and each end bumps the
epoch. Any message may be lost or repeated, so whoever waits for an answer asks again.
"""

from collections import Counter
from functools import partial

from emberlog_broker.transactions.admission import _is_open
from emberlog_broker.transactions.machines import transitions
from emberlog_broker.transactions.machines.state import TransactionLedger
from emberlog_broker.transactions.markers import EndMarker
from emberlog_broker.transactions.storage import decode_changes, encode_changes
from emberlog_common.kafka.protocol.errors import ErrorCode, ProtocolError
from emberlog_common.kafka.records.record import Record, build_batch, build_marker, iter_records
from tests.simulation.file_disk import checked_bytes
from tests.simulation.history import Entry
from tests.simulation.node import Process
from tests.simulation.world import TOPIC

PLAIN, COMPACTED, LEDGER = range(3)  # the partitions; the last is the coordinator's
_CLIENT = -1  # its address on the network
_TIMEOUT_MS = 6000
REFUSED = object()


class Producer:
    """Runs one transaction after another. Two with one name fence each other."""

    def __init__(self, run, name):
        self._run, self._world, self._name = run, run.world, name
        self._steps, self._request = self._transact(), None
        self._on_answer(None, None)

    def _transact(self):
        run, random, producer = self._run, self._world.random, REFUSED
        while True:
            while producer is REFUSED:
                producer = yield LEDGER, coordinate, Coordinator.initialize, self._name
            transaction, sequences = next(run.values), Counter()
            for index in random.choices((PLAIN, COMPACTED), k=random.randint(1, 3)):
                entry = run.new_entry(next(run.values))._replace(producer_id=producer.id, transaction=transaction)
                if (yield index, write, self._name, producer, sequences[index], entry) is REFUSED:
                    producer = REFUSED
                    break
                sequences[index] += 1
            else:
                if commits := random.random() < 0.6:
                    run.history.wanted[transaction] = sequences.total()
                producer = yield LEDGER, coordinate, Coordinator.end, self._name, producer, commits
                if producer is not REFUSED:
                    run.history.end(transaction, commits)

    def _on_answer(self, request, answer):
        if request is self._request:
            self._request = self._steps.send(answer)
            self._ask(self._request)

    def _ask(self, request):
        if request is self._request and self._run.writing:
            index, method, *arguments = request
            for node in self._run.leaders(index):
                answer = partial(self._world.send, node.node_id, _CLIENT, self._on_answer, request)
                message = (None, Process.at_replica, index, method, *arguments, answer)
                self._world.send(_CLIENT, node.node_id, node.receive, *message)
            self._world.later(1, self._ask, request)


def write(leader, name, producer, sequence, entry, answer):
    """A partition's first write needs the coordinator's word, which a marker in the meantime makes void."""
    markers = leader.markers[producer.id]

    def admitted(replica, verdict):
        if verdict is REFUSED:
            answer(REFUSED)
        elif replica is leader and leader.leads and leader.markers[producer.id] == markers:
            fields = {"producer_id": producer.id, "producer_epoch": producer.epoch, "base_sequence": sequence}
            record = Record(0, leader.world.clock(), entry.key, entry.value)
            if leader.run.store_batch(leader, build_batch([record], transactional=True, **fields), [entry]):
                leader.when_committed(answer, None)
            else:
                answer(REFUSED)

    if _is_open(leader, producer):
        admitted(leader, None)
        return
    for node in leader.run.leaders(LEDGER):
        leader.send(node, LEDGER, admit, leader, name, producer, admitted)


def admit(replica, asker, name, producer, admitted):
    coordinate(replica, Coordinator.join, name, producer, asker.index, partial(replica.reply_to, asker, admitted))


def write_marker(leader, marker, answer):
    if leader.leads and len(leader.role.state.isr) >= leader.role.state.min_isr:
        producer, committed, epoch, _ = marker
        batch = build_marker(*producer, committed=committed, coordinator_epoch=epoch, timestamp=leader.world.clock())
        known = leader.log.producers.get(producer.id)
        if marker.is_late(leader.log.producers) or (known and known.epoch > producer.epoch):
            leader.reply_to(*answer)  # the partition has seen this transaction end
        elif leader.run.store_batch(leader, batch, [Entry(producer_id=producer.id, commits=committed)]):
            leader.markers[producer.id] += 1
            leader.when_committed(leader.reply_to, *answer)


def coordinate(replica, method, *arguments):
    """Hands a request to the coordinator, which first loads its log. The last argument takes the answer."""
    if not (replica.leads and replica.role.knows_watermark and len(replica.role.state.isr) >= replica.run.min_isr):
        return
    try:
        replica.coordinator = replica.coordinator or Coordinator(replica)
        method(replica.coordinator, *arguments)
    except ProtocolError as error:
        if error.code != ErrorCode.concurrent_transactions:
            arguments[-1](REFUSED)


class Coordinator:
    """A change enters the ledger as it is appended. Nobody hears of it until it is committed."""

    def __init__(self, replica):
        self.replica, self.epoch, self._clock = replica, replica.role.state.leader_epoch, replica.world.clock
        self._ledger, self._new_id = TransactionLedger(self._clock()), partial(next, replica.run.values)
        self._ledger.apply(decode_changes(checked_bytes(replica.log)))
        self._due = {}  # by decided transaction, the partitions that lack its marker

    def initialize(self, name, answer):
        current = self._ledger.transactions.get(name)
        following = transitions.initialize(current, name, None, _TIMEOUT_MS, self._clock(), self._new_id)
        self._store(following)
        if not following.is_ending:
            self.replica.when_committed(answer, following.producer)

    def join(self, name, producer, index, answer):
        current = transitions.find(self._ledger, name, producer)
        self._store(transitions.add_partitions(current, producer, {(TOPIC, index)}, self._clock()))
        self.replica.when_committed(answer, None)

    def end(self, name, producer, commits, answer):
        current = transitions.find(self._ledger, name, producer)
        self._store(following := transitions.end(current, producer, commits, self._clock(), self._new_id, bumps=True))
        self.replica.when_committed(answer, following.successor)

    def tick(self):
        for transaction in list(self._ledger.transactions.values()):
            if transitions.has_timed_out(self._ledger, transaction, self._clock()):
                self._store(transitions.time_out(transaction, self._clock(), self._new_id))
            elif transaction.is_ending:
                self.replica.when_committed(self._mark, transaction)

    def _on_marked(self, replica, transaction, index):
        if replica is self.replica:
            self._due[transaction].discard((TOPIC, index))
            if not self._due[transaction]:
                self._mark(transaction)

    def _mark(self, transaction):
        due = self._due.setdefault(transaction, set(transaction.partitions))
        for _, index in sorted(due):
            answer = (self.replica, self._on_marked, transaction, index)
            for node in self.replica.run.leaders(index):
                self.replica.send(node, index, write_marker, EndMarker.of(transaction, self.epoch), answer)
        if not due and self.replica.leads and self._ledger.transactions[transaction.name] is transaction:
            self._store(transitions.complete(transaction, self._clock()))

    def _store(self, transaction):
        if transaction is not self._ledger.transactions.get(transaction.name):
            batch = encode_changes(changes := {transaction.key: transaction}, self._clock())
            entries = [Entry(record.key, record.value) for record in iter_records(batch)]
            assert self.replica.run.store_batch(self.replica, batch, entries)
            self._ledger.apply(changes)
            if transaction.is_ending:
                self.replica.when_committed(self._mark, transaction)
