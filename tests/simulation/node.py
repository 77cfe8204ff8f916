"""A broker: the product's state machines, wired to the simulated world in place of sockets, disks and ZooKeeper."""

from functools import partial
from itertools import count

from emberlog_broker.metadata.machines.control import ActiveController
from emberlog_broker.metadata.machines.image import PartitionId, Registration
from emberlog_broker.metadata.machines.membership import Membership, NodeIdInUseError
from emberlog_broker.replication.machines.repair import has_withdrawn
from emberlog_broker.replication.machines.requests import Withdrawal, grant
from emberlog_broker.replication.machines.roles import next_role
from tests.simulation.replica import Replica
from tests.simulation.world import MAX_LAG, PARTITION, SESSION_TIMEOUT, STORE, TOPIC, policy_of, state_of


class Node:
    """A machine with its disk. `process` is None while the broker is down."""

    def __init__(self, node_id, run):
        self.node_id, self.run, self.process = node_id, run, None
        self.wipe()

    def wipe(self):
        self.disk, self.directory_id, self.clean_epoch = self.run.new_disk(), self.run.world.new_id(), None

    def start(self):
        if self.process is None:
            self.process = Process(self)
            self.disk.start(self.process)

    def replica(self, index):
        return self.process and self.process.replicas.get(index)

    def kill(self):
        self.disk.kill()
        self.process = self.clean_epoch = None

    def receive(self, process, method, *arguments):
        """A message for one process dies with it. With None, it is for whichever listens at this address."""
        if self.process and process in (None, self.process):
            if (pause := self.process.paused_until - self.run.world.now) > 0:
                self.run.world.later(
                    pause + self.run.world.random.random() / 100, self.receive, process, method, *arguments
                )
            else:
                method(self.process, *arguments)


class Process:
    def __init__(self, node):
        self.node, self.node_id, self.run, self.world = node, node.node_id, node.run, node.run.world
        self.process_id = self.world.new_id()
        identity = Registration(self.node_id, self.process_id, node.directory_id)
        self.member = Membership(identity, node.clean_epoch, SESSION_TIMEOUT)
        self.control = ActiveController(self.node_id, policy_of)
        self.image = self._settled = None
        self.replicas = {}  # by partition
        self.paused_until = self._last_serial = 0
        self._serials = count(1)
        self.stopping = False
        self.world.later(0, node.receive, self, Process.tick)

    def tick(self):
        world = self.world
        world.later(world.random.uniform(0.1, 0.4), self.node.receive, self, Process.tick)
        world.send(self.node_id, STORE, self._at_store, world.now)
        requests = {}
        for index, replica in list(self.replicas.items()):
            if replica.log.damage:
                self.host_again(index)
            elif request := replica.tick():
                requests[PartitionId(PARTITION.topic_id, index)] = request
        for index in self.node.disk.in_repair:
            if not has_withdrawn(state := state_of(self.image, index), self.node_id):
                requests[PartitionId(PARTITION.topic_id, index)] = Withdrawal(state.partition_epoch, self.node_id)
        if requests:
            world.send(self.node_id, STORE, self.run.store.change, partial(grant, requests=requests))

    def _at_store(self, asked_at):
        image = self.run.store.read(self.node_id, self.process_id)
        self.world.send(
            STORE, self.node_id, self.node.receive, self, Process.on_image, image, asked_at, next(self._serials)
        )

    def on_image(self, image, asked_at, serial):
        if serial <= self._last_serial:  # one connection's answers keep their order
            return
        self._last_serial = serial
        self.member.observe(image, asked_at)
        if image is not self.image:
            self.image = image
            self._take_roles()
        if self.stopping and self.member.has_handed_over(image):
            self._exit()
        elif self.stopping or image is not self._settled:
            if (step := self._next_step()) is image:
                self._settled = image
            else:
                self.world.send(self.node_id, STORE, self.run.store.commit, image, step)

    def _take_roles(self):
        for index, state in enumerate(self.image.topics[TOPIC].partitions):
            if self.node_id in state.replicas:
                self._host(index, state)
            else:
                self.replicas.pop(index, None)
                self.node.disk.delete(index)
        self.run.check()

    def host_again(self, index):
        if self.node_id in (state := state_of(self.image, index)).replicas:
            self._host(index, state)

    def _host(self, index, state):
        log, replica = self.node.disk.open(index), self.replicas.get(index)
        if log is None:
            self.replicas.pop(index, None)
            return
        role = next_role(replica and replica.role, state, log, self.member, self.image, MAX_LAG, self.world.now)
        if replica is None or replica.role is not role:
            replica = self.replicas[index] = Replica(self, index, log, role)
        replica.raise_watermark()

    def _next_step(self):
        try:
            if not self.member.is_registered(self.image):
                return self.member.register(self.image)
        except NodeIdInUseError:
            return self.image
        if self.stopping and (announced := self.member.announce_stop(self.image)) is not self.image:
            return announced
        return self.control.step(self.image, self.member.epoch)

    def _exit(self):
        self.node.disk.stop()
        self.node.process, self.node.clean_epoch = None, self.member.epoch
        self.world.send(self.node_id, STORE, self.run.store.end_sessions, [self.member.epoch])

    def at_replica(self, index, method, *arguments):
        if replica := self.replicas.get(index):
            with self.run.despite_damage(index):
                method(replica, *arguments)
