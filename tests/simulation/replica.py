"""One partition on one broker, for as long as its role lasts."""

from collections import Counter

from emberlog_broker.replication.fetcher import carry_out
from emberlog_broker.replication.machines.roles import Follower, Leader, request_of
from emberlog_common.kafka.protocol.errors import ProtocolError
from tests.simulation.world import state_of


class Replica:
    def __init__(self, process, index, log, role):
        self.process, self.index, self.log, self.role = process, index, log, role
        self.node, self.run, self.world = process.node, process.run, process.world
        self.coordinator = None
        self.markers = Counter()  # appended in this role, by producer id
        self._waiting = []  # end offsets, and what to do once they are committed

    @property
    def leads(self):
        member = self.process.member
        return (
            isinstance(self.role, Leader) and member.holds_lease(member.epoch, self.world.now) and not self.log.damage
        )

    def send(self, node, index, method, *arguments):
        """To whichever process and role that broker has when the message arrives."""
        at_replica = type(self.process).at_replica
        self.world.send(self.node.node_id, node.node_id, node.receive, None, at_replica, index, method, *arguments)

    def reply_to(self, asker, method, *arguments):
        """To the process that asked, in whichever role it has by then."""
        message = (asker.process, type(self.process).at_replica, asker.index, method, *arguments)
        self.world.send(self.node.node_id, asker.node.node_id, asker.node.receive, *message)

    def tick(self):
        """Returns the change to the metadata that it asks for."""
        request = request_of(self.role, self.process.image, self.world.now)
        if isinstance(self.role, Follower):
            self._fetch()
        elif isinstance(self.role, Leader):
            self.log.cleaned_by_all = self.role.cleaned_by_all
            self.raise_watermark()
        return request

    def _fetch(self):
        question = (self, self.process.member.epoch, self.role.position())
        self.send(self.run.nodes[self.role.state.leader], self.index, Replica.on_fetch, *question)

    def on_produce(self, value):
        if self.leads:
            self.run.append(self, value)
            self.raise_watermark()

    def on_fetch(self, asker, broker_epoch, position):
        if not isinstance(self.role, Leader):
            return
        try:
            answer = self.role.on_fetch(asker.node.node_id, broker_epoch, position, self.world.now)
        except ProtocolError:
            return
        self.raise_watermark()
        if not answer:
            records = self.node.disk.read(
                self.log, position.offset, recheck=asker.node.node_id not in self.role.state.isr
            )
            answer = self.role.offsets()._replace(records=records)
        self.reply_to(asker, Replica.on_answer, position, answer)

    def on_answer(self, asked, answer):
        if isinstance(self.role, Follower) and (effect := self.role.on_answer(asked, answer)):
            carry_out(effect, self.log)
            self.run.check_copy(self.node, state_of(self.run.store.image, self.index), self.index)
            if self.run.fetches_at_once and self.log.log_end_offset != asked.offset:
                self._fetch()

    def when_committed(self, action, *arguments):
        """Waits for all that has been appended by now. Nothing happens if the role ends first."""
        self._waiting.append((self.log.log_end_offset, action, arguments))
        self.raise_watermark()

    def raise_watermark(self):
        log, waiting = self.log, self._waiting
        if isinstance(self.role, Leader) and (offset := self.role.watermark(log.log_end_offset)) > log.high_watermark:
            log.advance_high_watermark(offset)
            self.run.commit(self)
        while waiting and waiting[0][0] <= log.high_watermark:
            _, action, arguments = waiting.pop(0)
            action(*arguments)
