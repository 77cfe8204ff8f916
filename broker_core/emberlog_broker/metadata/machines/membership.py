"""One broker process's standing in the cluster: its registration and its lease."""

import math
from dataclasses import replace

from emberlog_broker.metadata.machines.image import Image, Loss, Registration, Status
from emberlog_common.errors import EmberlogError
from emberlog_common.kafka.protocol.errors import ErrorCode, ProtocolError

NOT_REGISTERED = -1
_LEASE_SHARE = 2 / 3  # of the session timeout, which leaves room for clocks that run apart


class NodeIdInUseError(EmberlogError):
    pass


def unregister(image: Image, node_id: int) -> Image:
    """Forgets a broker that has left for good."""
    if node_id not in image.brokers:
        raise ProtocolError(ErrorCode.broker_id_not_registered, f"there is no broker {node_id}")
    if image.has_session(node_id):
        raise ProtocolError(ErrorCode.invalid_request, f"broker {node_id} is running: stop it first")
    for topic in image.topics.values():
        if any(node_id in state.replicas for state in topic.partitions):
            problem = f"broker {node_id} has replicas of {topic.name}: reassign them first"
            raise ProtocolError(ErrorCode.invalid_request, problem)
    return replace(image, brokers={other: broker for other, broker in image.brokers.items() if other != node_id})


class Membership:
    def __init__(self, identity: Registration, clean_epoch: int | None, session_timeout: float) -> None:
        """`clean_epoch` is the broker epoch at which the data directory was last closed with all of it on disk."""
        self.node_id = identity.node_id
        self.epoch = NOT_REGISTERED
        self.lease_ends = -math.inf
        self._identity, self._clean_epoch = identity, clean_epoch
        self._lease = session_timeout * _LEASE_SHARE

    def disown_clean_stop(self) -> None:
        """A broker that finds damage as it starts must not be taken for one that has all it had."""
        self._clean_epoch = None

    def observe(self, image: Image, asked_at: float) -> None:
        """The session was alive some time after `asked_at`, so it cannot expire for a whole timeout from then."""
        if self.is_registered(image):
            self.epoch, self.lease_ends = image.brokers[self.node_id].epoch, asked_at + self._lease
        else:
            self.lease_ends = -math.inf

    def holds_lease(self, broker_epoch: int, now: float) -> bool:
        """Whether the broker may still lead the partitions that it was given in that broker epoch."""
        return broker_epoch == self.epoch and now < self.lease_ends

    def is_registered(self, image: Image) -> bool:
        return image.has_session(self.node_id) and image.brokers[self.node_id].process_id == self._identity.process_id

    def is_serving(self, image: Image) -> bool:
        return image.is_current(self.node_id, self.epoch) and image.is_serving(self.node_id)

    def register(self, image: Image) -> Image:
        if self.is_registered(image):
            return image
        earlier, epoch = image.brokers.get(self.node_id), image.revision + 1
        if earlier and earlier.epoch in image.sessions and not self._succeeds(earlier):
            raise NodeIdInUseError(f"node.id {self.node_id} is in use by another broker of this cluster")
        loss = max(self._loss_since(earlier), earlier.loss, key=list(Loss).index) if earlier else Loss.UNFLUSHED
        registered = image.with_broker(replace(self._identity, epoch=epoch, loss=loss))
        return replace(registered, sessions=image.sessions | {epoch})

    def announce_stop(self, image: Image) -> Image:
        if not self.is_serving(image) or image.brokers[self.node_id].status is Status.STOPPING:
            return image
        return image.with_broker(replace(image.brokers[self.node_id], status=Status.STOPPING))

    def has_handed_over(self, image: Image) -> bool:
        """Whether this broker has left every ISR that has another member."""
        return not self.is_serving(image) or not any(
            self.node_id in state.isr and len(state.isr) > 1
            for topic in image.topics.values()
            for state in topic.partitions
        )

    def _succeeds(self, earlier: Registration) -> bool:
        """Our lock on the directory proves that whoever had it before us is gone, whatever its session says."""
        return earlier.directory_id == self._identity.directory_id and self.epoch == NOT_REGISTERED

    def _loss_since(self, earlier: Registration) -> Loss:
        if earlier.directory_id != self._identity.directory_id:
            return Loss.EVERYTHING
        if earlier.process_id == self._identity.process_id or earlier.epoch == self._clean_epoch:
            return Loss.NOTHING
        return Loss.UNFLUSHED
