"""A broker: the product's state machines, wired to the simulated world in place of sockets, disks and ZooKeeper."""

from functools import partial
from itertools import count

from emberlog_broker.metadata.machines.control import ActiveController
from emberlog_broker.metadata.machines.image import Registration
from emberlog_broker.metadata.machines.membership import Membership, NodeIdInUseError
from emberlog_broker.replication.fetcher import carry_out
from emberlog_broker.replication.machines.requests import grant
from emberlog_broker.replication.machines.roles import Follower, Leader, next_role, request_of
from emberlog_common.kafka.protocol.errors import ProtocolError
from tests.simulation.memory_log import MemoryLog
from tests.simulation.world import MAX_LAG, PARTITION, SESSION_TIMEOUT, STORE, policy_of, state_of


class Node:
    """A machine with its disk. `process` is None while the broker is down."""

    def __init__(self, node_id, run):
        self.node_id, self.run, self.process = node_id, run, None
        self.wipe()

    def wipe(self):
        self.log, self.directory_id, self.clean_epoch = MemoryLog(), self.run.world.new_id(), None

    def start(self):
        if self.process is None:
            self.log.reopen()
            self.process = Process(self)

    def kill(self):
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
        self.image = self.role = self._settled = None
        self.paused_until = self._last_serial = 0
        self._serials = count(1)
        self.stopping = False
        self.world.later(0, node.receive, self, Process.tick)

    @property
    def leads(self):
        return isinstance(self.role, Leader) and self.member.holds_lease(self.member.epoch, self.world.now)

    def tick(self):
        world = self.world
        world.later(world.random.uniform(0.1, 0.4), self.node.receive, self, Process.tick)
        world.send(self.node_id, STORE, self._at_store, world.now)
        if self.image and (request := request_of(self.role, self.image, world.now)):
            world.send(self.node_id, STORE, self.run.store.change, partial(grant, requests={PARTITION: request}))
        self._raise_watermark()
        if isinstance(self.role, Follower):
            leader = self.run.nodes[self.role.state.leader]
            question = (self, self.member.epoch, self.role.position())
            world.send(self.node_id, leader.node_id, leader.receive, None, Process.on_fetch, *question)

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
            self._take_role()
        if self.stopping and self.member.has_handed_over(image):
            self._exit()
        elif self.stopping or image is not self._settled:
            if (step := self._next_step()) is image:
                self._settled = image
            else:
                self.world.send(self.node_id, STORE, self.run.store.commit, image, step)

    def _take_role(self):
        state, node = state_of(self.image), self.node
        if self.node_id in state.replicas:
            self.role = next_role(self.role, state, node.log, self.member, self.image, MAX_LAG, self.world.now)
            self._raise_watermark()
        else:
            self.role, node.log = None, MemoryLog()
        self.run.check()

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
        self.node.log.flush()
        self.node.process, self.node.clean_epoch = None, self.member.epoch
        self.world.send(self.node_id, STORE, self.run.store.end_sessions, [self.member.epoch])

    def on_produce(self, value):
        if self.leads:
            self.node.log.append(value, self.role.state.leader_epoch)
            self._raise_watermark()

    def on_fetch(self, asker, broker_epoch, position):
        if not isinstance(self.role, Leader):
            return
        try:
            answer = self.role.on_fetch(asker.node_id, broker_epoch, position, self.world.now)
        except ProtocolError:
            return
        self._raise_watermark()
        records = self.node.log.read(position.offset, self.world.random.choice((1, 3, 50)))
        answer = answer or self.role.offsets()._replace(records=records)
        self.world.send(self.node_id, asker.node_id, asker.node.receive, asker, Process.on_answer, position, answer)

    def on_answer(self, asked, answer):
        if isinstance(self.role, Follower) and (effect := self.role.on_answer(asked, answer)):
            carry_out(effect, self.node.log)
            self.run.check_copy(self.node)

    def _raise_watermark(self):
        log = self.node.log
        if isinstance(self.role, Leader) and (offset := self.role.watermark(log.log_end_offset)) > log.high_watermark:
            log.advance_high_watermark(offset)
            self.run.commit(self.node)
