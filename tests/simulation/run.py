"""A narrow seed: one partition in memory, under writes and faults and then in peace. Broken promises are raised."""

from collections import Counter
from contextlib import nullcontext, suppress
from functools import partial
from itertools import count

from emberlog_broker.metadata.machines import elections, reassignment
from emberlog_broker.metadata.machines.image import revised
from emberlog_common.kafka.protocol.errors import ProtocolError
from tests.simulation.memory_log import MemoryDisk
from tests.simulation.node import Node, Process
from tests.simulation.replica import Replica
from tests.simulation.world import SESSION_TIMEOUT, STORE, TOPIC, Store, Weather, World, state_of

FAULTS = (
    "kill",
    "power_cut",
    "wipe",
    "stop",
    "pause",
    "cut_link",
    "store_outage",
    "reassign",
    "reorder",
    "flap",
    "flush",
)
STORMY_SECONDS = 25
SECONDS_TO_RECOVER = 30
_NO_EXCUSE = nullcontext()


class Run:
    kind, partitions = "narrow", 1
    fetches_at_once = False  # after an answer with records, rather than at the next tick

    def __init__(self, seed, min_isr=None):
        self.world = world = World(seed)
        self.random = random = world.random
        self.min_isr = min_isr or random.choice((1, 2, 2, 2, 3))
        self.counts = Counter()  # of what happened, so that a run in which nothing did shows
        self.nodes = {node_id: Node(node_id, self) for node_id in range(1, random.choice((3, 3, 4)) + 1)}
        self.store = Store(world, (1, 2, 3), self.min_isr, self.check, self.partitions)
        self.committed = []  # what any leader has ever acknowledged or shown
        self.damaged = set()  # brokers that lost data, until they are in sync again
        self.values = count(1)
        self._target = 0  # the partition at which the latest fault is aimed
        self._stormy = self.writing = True

    @property
    def states(self):
        return self.store.image.topics[TOPIC].partitions

    def new_disk(self):
        return MemoryDisk(self.world)

    def despite_damage(self, index):
        """Returns a context that passes over the errors which damage to this partition explains."""
        return _NO_EXCUSE

    def play(self):
        world, random = self.world, self.random
        for node in self.nodes.values():
            node.start()
        self._write(random.choice((0.1, 0.3, 1.0, 4.0)))
        world.run(2)
        # Each seed has its own weather, and leaves some faults out so that the others pile up.
        world.between_brokers, world.to_store = (Weather.at_random(random) for _ in range(2))
        self._strike(random.sample(FAULTS, random.choice((1, 2, 4, len(FAULTS)))), random.choice((0.5, 1.0, 3.0)))
        self.storm()
        self._recover()
        self.counts["leader epochs"] = sum(state.leader_epoch for state in self.states)
        return self

    def storm(self):
        self.world.run(STORMY_SECONDS)

    def _recover(self):
        world = self.world
        self._stormy, world.between_brokers, world.to_store = False, Weather(), Weather()
        self._wait(lambda: not self.damaged and self._all_in_sync(), "the replicas never got back in sync")
        before = self.counts["records"]
        self._wait(lambda: self.counts["records"] > before, "no write was committed after the faults")
        self.writing = False
        self._wait(self._all_equal, "the replicas differ at the end")

    def _wait(self, condition, failure):
        for _ in range(SECONDS_TO_RECOVER):
            for node in self.nodes.values():
                node.start()
            self.world.run(1)
            self.check()
            if condition():
                return
        raise AssertionError(f"{failure}: {self.states}")

    def _all_in_sync(self):
        return all(state.isr == state.replicas and not state.target for state in self.states)

    def _all_equal(self):
        logs = [self.nodes[replica].disk.log for replica in state_of(self.store.image).replicas]
        return all(log.values == self.committed and log.high_watermark == log.log_end_offset for log in logs)

    def _write(self, interval):
        """To every broker, for clients may believe in a leader that has been deposed."""
        if self.writing:
            for index in range(self.partitions):
                for node in self.leaders(index):
                    self.produce(node, index)
            self.world.later(self.random.random() * 2 * interval, self._write, interval)

    def leaders(self, index):
        return [node for node in self.nodes.values() if (replica := node.replica(index)) and replica.leads]

    def produce(self, node, index):
        node.receive(None, Process.at_replica, index, Replica.on_produce, next(self.values))

    def append(self, leader, value):
        leader.log.append(value, leader.role.state.leader_epoch)

    # The promises

    def commit(self, leader):
        shown, known = leader.log.values[: leader.log.high_watermark], self.committed
        assert shown[: len(known)] == known[: len(shown)], "two records were committed at one offset"
        known += shown[len(known) :]
        self.counts["records"] = len(known)
        self.check()

    def committed_end(self, index):
        return len(self.committed)

    def check_copy(self, node, state, index):
        log = node.disk.log
        watermark = log.high_watermark
        assert log.values[:watermark] == self.committed[:watermark], f"broker {node.node_id} shows uncommitted records"
        if node.node_id in state.isr + state.elr and node.node_id not in self.damaged:
            complete = log.values[: len(self.committed)] == self.committed
            assert complete, f"broker {node.node_id} may be elected, but lacks committed records: {state}"

    def check(self):
        image = self.store.image
        states = image.topics[TOPIC].partitions
        for node_id, node in self.nodes.items():
            process = node.process
            if node_id in self.damaged and process and image.is_serving(node_id):
                in_sync = all(node_id in state.isr or node_id not in state.replicas for state in states)
                if in_sync and process.member.is_registered(image) and not node.disk.harms:
                    self.damaged.discard(node_id)
            for index, state in enumerate(states):
                self.check_copy(node, state, index)
                if process and (replica := process.replicas.get(index)) and replica.leads:
                    assert process.member.epoch in image.sessions, f"broker {node_id} leads on after its session"
                    if replica.role.state.leader_epoch == state.leader_epoch and replica.role.knows_watermark:
                        assert replica.log.high_watermark == self.committed_end(index), "the latest offset went back"

    # The faults

    def _strike(self, faults, interval):
        if self._stormy:
            self._target = self.random.randrange(self.partitions)
            leader = self.nodes.get(self.states[self._target].leader)
            victim = leader if leader and self.random.random() < 0.4 else self.random.choice(list(self.nodes.values()))
            getattr(self, self.random.choice(faults))(victim)
            self.world.later(self.random.expovariate(1 / interval), self._strike, faults, interval)

    def _a_while(self):
        return self.random.random() * self.random.choice((0.2, 1, 3)) * SESSION_TIMEOUT

    def kill(self, node):
        node.kill()
        self.world.later(self._a_while(), node.start)

    def may_lose_data(self, node):
        """The promise covers min.insync.replicas - 1 brokers that lose data at a time."""
        if len(self.damaged | {node.node_id}) >= self.min_isr:
            return False
        self.damaged.add(node.node_id)
        return True

    def power_cut(self, node):
        self.kill(node)
        if self.may_lose_data(node):
            node.disk.lose_unflushed()

    def wipe(self, node):
        self.kill(node)
        if self.may_lose_data(node):
            node.wipe()

    def stop(self, node):
        if node.process:
            node.process.stopping = True
            self.world.later(SESSION_TIMEOUT + self._a_while(), node.start)

    def pause(self, node):
        if node.process:
            node.process.paused_until = self.world.now + self._a_while()

    def cut_link(self, node):
        self._cut([frozenset((node.node_id, self.random.choice([STORE, *self.nodes])))])

    def store_outage(self, _):
        self._cut([frozenset((node_id, STORE)) for node_id in self.nodes])

    def _cut(self, links, seconds=None):
        self.world.cut_links.update(links)
        self.world.later(seconds or self._a_while(), self.world.cut_links.difference_update, links)

    def flush(self, node):
        if node.process:
            node.disk.flush()

    def reassign(self, _):
        size = self.random.randint(max(self.min_isr, 2), len(self.nodes))
        target = tuple(self.random.sample(list(self.nodes), size))
        if self.random.random() < 0.2:
            self._administer(lambda state, image: reassignment.cancel(state))
        else:
            self._administer(lambda state, image: reassignment.begin(state, target, image))

    def reorder(self, node):
        """Moves leadership with no failure at all, so the old leader is still in good health."""

        def prefer(state, image):
            target = sorted(state.target or state.replicas, key=lambda replica: replica != node.node_id)
            return elections.elect_preferred(reassignment.begin(state, tuple(target), image), image)

        self._administer(prefer)

    def flap(self, node):
        """Leadership goes to a replica that has just missed a write, and soon comes back."""
        leader = self.nodes.get(self.states[self._target].leader)
        if leader and leader is not node:
            away, back = self.random.uniform(0.2, 0.8), self.random.uniform(0.5, 1.5)
            self._cut([frozenset((leader.node_id, node.node_id))], away + back)
            self.produce(leader, self._target)
            self.world.later(away, self.reorder, node)
            self.world.later(away + back, self.reorder, leader)

    def _administer(self, change):
        with suppress(ProtocolError):
            self.store.change(partial(with_changed_partition, change, index=self._target))


def with_changed_partition(change, image, index=0):
    states = list(image.topics[TOPIC].partitions)
    states[index] = change(states[index], image)
    return image.with_topics([revised(image.topics[TOPIC], states)])
