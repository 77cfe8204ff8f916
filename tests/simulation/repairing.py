"""The product's steps of a repair, with their questions sent over the simulated network."""

from emberlog_broker.log.errors import StorageError
from emberlog_broker.metadata.machines.image import PartitionId
from emberlog_broker.metadata.topics import NO_EPOCH
from emberlog_broker.replication.repair import Question, copy_of, repair_steps
from tests.simulation.world import PARTITION, TOPIC, state_of

_TIMEOUT = _REST = 0.5


class Repair:
    def __init__(self, process, index, log):
        self._process, self._index, self._log = process, index, log
        self._node, self._world, self._directory = process.node, process.world, process.node.disk.directory
        self._steps, self._question = repair_steps(self._directory, log, process.node_id, self._standing), None
        self._harms = self._node.disk.harms_to(index)
        self._later(0, self._step)

    def _standing(self):
        return state_of(self._process.image, self._index), self._process.image

    def _later(self, delay, method, *arguments):
        self._world.later(delay, self._node.receive, self._process, method, *arguments)

    def _step(self, _):
        try:
            step = False if self._log.is_abandoned else next(self._steps, False)
        except StorageError:
            # The broker tries again. It needs to after new damage, or a flipped epoch that only the copy shows up.
            harms = self._node.disk.harms_to(self._index)
            if harms <= self._harms and all(harm.kind != "flipped" for harm in harms):
                raise
            step = False
        if step is False:
            self._end()
        elif isinstance(step, Question):
            self._question, source = step, self._process.run.nodes[step.node_id]
            self._world.send(self._node.node_id, step.node_id, source.receive, None, self._at_source, step)
            self._later(_TIMEOUT, self._on_answer, step, None)
        elif step:
            self._directory.do_repair_work(step)
            self._later(self._world.random.random() / 20, self._step)
        else:
            self._later(_REST, self._step)

    def _at_source(self, source, question):
        replica, key = source.replicas.get(self._index), PartitionId(PARTITION.topic_id, self._index)
        epoch = replica.role.state.leader_epoch if replica and replica.role else NO_EPOCH
        copy = copy_of(source.node.disk.directory, TOPIC, key, question.offset, epoch)
        self._world.send(
            source.node_id, self._node.node_id, self._node.receive, self._process, self._on_answer, question, copy
        )

    def _on_answer(self, process, question, copy):
        if question is self._question:
            question.answer, self._question = copy, None
            self._step(process)

    def _end(self):
        self._directory.end_repair(self._log)
        if self._log.is_recovered:
            self._process.run.counts["repairs"] += 1
            self._node.disk.harms -= self._harms
        self._process.host_again(self._index)
