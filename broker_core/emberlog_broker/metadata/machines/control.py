"""The controller: whichever broker the image names. It compares the metadata with the sessions, one step at a time.

It keeps no state of its own, so a successor has nothing to recover. A deposed controller's steps begin with an old
revision, and the store refuses them.
"""

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace

from emberlog_broker.metadata.machines import elections, reassignment
from emberlog_broker.metadata.machines.elections import Policy
from emberlog_broker.metadata.machines.image import Image, Loss, Status, revised
from emberlog_broker.metadata.topics import PartitionState, Topic
from emberlog_common.kafka.protocol.errors import ProtocolError


@dataclass(frozen=True)
class ActiveController:
    node_id: int
    policy_of: Callable[[Topic], Policy]
    wanted_replicas: Mapping[str, int] = field(default_factory=dict)  # topics that spread to brokers as they join

    def step(self, image: Image, broker_epoch: int) -> Image:
        """Returns the image after the controller's next step, or the same one if nothing falls to this broker."""
        if not image.is_current(self.node_id, broker_epoch):
            return image
        if not has_controller(image):
            return replace(image, controller_id=self.node_id, controller_epoch=image.revision + 1)
        if image.controller_id != self.node_id:
            return image
        fenced = _fence(image)
        settled = fenced.with_topics(self._unsettled(fenced))
        return settled if settled is not image else self._admit(image)

    def rebalance(self, image: Image, broker_epoch: int) -> Image:
        """Gives leadership back to the preferred replicas that are in sync."""
        if image.controller_id != self.node_id or not image.is_current(self.node_id, broker_epoch):
            return image

        def preferred(state: PartitionState) -> PartitionState:
            with suppress(ProtocolError):
                return state if state.target else elections.elect_preferred(state, image)
            return state

        topics = (revised(topic, map(preferred, topic.partitions)) for topic in image.topics.values())
        return image.with_topics(topic for topic in topics if topic is not image.topics[topic.name])

    def settled(self, topic: Topic, image: Image) -> Topic:
        policy = self.policy_of(topic)
        states = (elections.settle(state, image, policy) for state in topic.partitions)
        return revised(topic, (reassignment.finish(state, image, policy) for state in states))

    def _unsettled(self, image: Image) -> Iterator[Topic]:
        for topic in image.topics.values():
            if (settled := self.settled(topic, image)) is not topic:
                yield settled

    def _admit(self, image: Image) -> Image:
        """Runs only when every partition is settled, and so none counts on a joining broker's earlier self."""
        for broker in image.brokers.values():
            if broker.status is Status.JOINING:
                admitted = image.with_broker(replace(broker, status=Status.ACTIVE, loss=Loss.NOTHING))
                return admitted.with_topics(self._spread(admitted))
        return image

    def _spread(self, image: Image) -> Iterator[Topic]:
        def grown(state: PartitionState, wanted: int) -> PartitionState:
            replicas = state.target or state.replicas
            new = sorted(image.active.difference(state.replicas))[: max(wanted - len(replicas), 0)]
            if not new or not set(replicas) <= image.brokers.keys():
                return state
            return reassignment.begin(state, (*replicas, *new), image)

        for name, wanted in self.wanted_replicas.items():
            if topic := image.topics.get(name):
                spread = revised(topic, (grown(state, wanted) for state in topic.partitions))
                if spread is not topic:
                    yield spread


def has_controller(image: Image) -> bool:
    """A controller that has registered again since it took over is no longer one."""
    return image.has_session(image.controller_id) and image.brokers[image.controller_id].epoch < image.controller_epoch


def _fence(image: Image) -> Image:
    for broker in image.brokers.values():
        if broker.status is not Status.FENCED and broker.epoch not in image.sessions:
            image = image.with_broker(replace(broker, status=Status.FENCED))
    return image
