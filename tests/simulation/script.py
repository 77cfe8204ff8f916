"""The state machines with no network between them: a test delivers each message by hand."""

from dataclasses import replace

from emberlog_broker.metadata.machines.control import ActiveController
from emberlog_broker.metadata.machines.image import Registration
from emberlog_broker.metadata.machines.membership import Membership
from emberlog_broker.replication.fetcher import carry_out
from emberlog_broker.replication.machines.requests import grant
from emberlog_broker.replication.machines.roles import Leader, next_role, request_of
from tests.simulation.memory_log import MemoryLog
from tests.simulation.run import with_changed_partition
from tests.simulation.world import MAX_LAG, PARTITION, SESSION_TIMEOUT, Store, World, policy_of, state_of


class Script:
    """Brokers 1 to 4, and one partition led by 1 with 1, 2 and 3 in sync. Sessions end only when a test says so."""

    def __init__(self, min_isr=2):
        self.now, self._world = 0.0, World(0)
        self.store = Store(self._world, (1, 2, 3), min_isr, lambda: None)
        self.logs = {node_id: MemoryLog() for node_id in (1, 2, 3, 4)}
        self.directories = {node_id: self._world.new_id() for node_id in self.logs}
        self.members, self.roles, self.views = {}, {}, {}
        self.start(*self.logs)
        self.catch_up(2, 3)

    @property
    def state(self):
        return state_of(self.store.image)

    def start(self, *node_ids, clean=False, wiped=False, tell=None):
        for node_id in node_ids:
            if wiped:
                self.logs[node_id], self.directories[node_id] = MemoryLog(), self._world.new_id()
            identity = Registration(node_id, self._world.new_id(), self.directories[node_id])
            clean_epoch = self.store.image.brokers[node_id].epoch if clean else None
            member = self.members[node_id] = Membership(identity, clean_epoch, SESSION_TIMEOUT)
            self.roles[node_id] = None
            self.store.change(member.register)
            member.observe(self.store.image, self.now)
        self.settle(tell)

    def fail(self, *node_ids, tell=None):
        """Their sessions end. They know nothing of it, and keep their roles."""
        self.store.end_sessions([self.members[node_id].epoch for node_id in node_ids])
        self.settle(tell)

    def settle(self, tell=None):
        """The controller does all that is due. Those in `tell`, by default all with a session, hear of it."""
        revision = None
        while revision != self.store.image.revision:
            revision = self.store.image.revision
            for node_id, member in self.members.items():
                image = self.store.image
                self.store.commit(image, ActiveController(node_id, policy_of).step(image, member.epoch))
            self.tell(*(filter(self.store.image.has_session, self.members) if tell is None else tell))
            for node_id in filter(self.store.image.has_session, self.members):
                if self.state.leader == -1 and node_id in self.views:
                    self.grant(self.request(node_id))

    def tell(self, *node_ids):
        image = self.store.image
        for node_id in node_ids:
            member, self.views[node_id] = self.members[node_id], image
            member.observe(image, self.now)
            role = next_role(self.roles[node_id], self.state, self.logs[node_id], member, image, MAX_LAG, self.now)
            self.roles[node_id] = role if node_id in self.state.replicas else None
            self._raise_watermark(node_id)

    def administer(self, change, tell=None):
        self.store.change(lambda image: with_changed_partition(change, image))
        self.settle(tell)

    def configure(self, min_isr):
        configs = {"min.insync.replicas": str(min_isr)}
        self.store.change(lambda image: image.with_topics([replace(image.topics["t"], configs=configs)]))
        self.settle()

    def write(self, node_id, *values):
        for value in values:
            self.logs[node_id].append(value, self.roles[node_id].state.leader_epoch)
        self._raise_watermark(node_id)

    def ask(self, node_id, position=None, broker_epoch=None, leader_id=None):
        """A fetch reaches the leader. Returns the question and the answer."""
        leader_id = leader_id or self.roles[node_id].state.leader
        leader, position = self.roles[leader_id], position or self.roles[node_id].position()
        diverging = leader.on_fetch(node_id, broker_epoch or self.members[node_id].epoch, position, self.now)
        self._raise_watermark(leader_id)
        return position, diverging or leader.offsets()._replace(records=self.logs[leader_id].read(position.offset, 99))

    def deliver(self, node_id, asked, answer):
        if effect := self.roles[node_id].on_answer(asked, answer):
            carry_out(effect, self.logs[node_id])

    def fetch(self, *node_ids):
        for node_id in node_ids:
            self.deliver(node_id, *self.ask(node_id))

    def request(self, node_id):
        request = request_of(self.roles[node_id], self.views[node_id], self.now)
        self._raise_watermark(node_id)
        return request

    def grant(self, request):
        if request:
            self.store.change(lambda image: grant(image, {PARTITION: request}))

    def catch_up(self, *node_ids):
        self.fetch(*node_ids * 4)
        self.grant(self.request(self.state.leader))
        self.settle()

    def _raise_watermark(self, node_id):
        if isinstance(role := self.roles[node_id], Leader):
            self.logs[node_id].advance_high_watermark(role.watermark(self.logs[node_id].log_end_offset))
