"""What replicas ask of each other and of the store, what they may see of their logs, and how the store grants it.

A request to the store gets no answer, for an answer could be lost. Its sender repeats it until the partition's state
moves on.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple, Protocol
from uuid import UUID

from emberlog_broker.log.partition.epochs import LeaderEpochs
from emberlog_broker.metadata.machines.elections import among, in_next_epoch, with_isr, without
from emberlog_broker.metadata.machines.image import Image, PartitionId
from emberlog_broker.metadata.topics import NO_EPOCH, NO_LEADER, LogEnd, PartitionState, Replicas, Topic
from emberlog_common.kafka.records.compression import Buffer


class LogView(Protocol):
    """Offsets and epochs, all of them in memory."""

    log_start_offset: int
    log_end_offset: int
    high_watermark: int
    cleaned_offset: int
    epochs: LeaderEpochs


class FetchPosition(NamedTuple):
    """Where a follower stands. It has all below `offset`, unless the leader finds that their logs differ."""

    leader_epoch: int
    offset: int
    last_epoch: int  # of its last batch
    log_start_offset: int = 0
    cleaned_offset: int = 0


class FetchAnswer(NamedTuple):
    """Either where the logs part, or the leader's offsets with the batches that come next."""

    high_watermark: int = 0
    log_start_offset: int = 0
    cleaned_by_all: int = 0
    diverging_epoch: int = NO_EPOCH  # the leader's largest that is not above the follower's last
    diverging_offset: int = -1  # where it ends
    records: Buffer = b""

    @property
    def diverges(self) -> bool:
        return self.diverging_offset >= 0


class IsrProposal(NamedTuple):
    partition_epoch: int  # of the state that it was made from
    isr: Replicas
    joining: tuple[tuple[int, int], ...]  # node ids, with the broker epochs in which they caught up


class LogEndReport(NamedTuple):
    leader_epoch: int
    end: LogEnd


class Withdrawal(NamedTuple):
    """A replica whose log is unusable gives up the lead and its place in sync, as if it had stopped uncleanly."""

    partition_epoch: int
    node_id: int


Request = IsrProposal | LogEndReport | Withdrawal


def last_epoch(log: LogView) -> int:
    epoch = log.epochs.epoch_at(log.log_end_offset - 1)
    return NO_EPOCH if epoch is None else epoch


def end_of_epoch(log: LogView, epoch: int) -> tuple[int, int]:
    """Returns the log's largest epoch not above this one, and the offset where it ends."""
    latest = log.epochs.latest
    return log.epochs.end_offset_for(epoch, log.log_end_offset) or (
        epoch if latest is None else latest,
        log.log_end_offset,
    )


def grant(image: Image, requests: Mapping[PartitionId, Request]) -> Image:
    by_topic: defaultdict[UUID, dict[int, Request]] = defaultdict(dict)
    for (topic_id, index), request in requests.items():
        by_topic[topic_id][index] = request

    def changed() -> Iterator[Topic]:
        for topic_id, asked in by_topic.items():
            if topic := image.topics_by_id.get(topic_id):
                states = tuple(
                    _granted(state, asked[index], image) if index in asked else state
                    for index, state in enumerate(topic.partitions)
                )
                if states != topic.partitions:
                    yield replace(topic, partitions=states)

    return image.with_topics(changed())


def _granted(state: PartitionState, request: Request, image: Image) -> PartitionState:
    if isinstance(request, LogEndReport):
        return _with_report(state, request, image)
    if not rests_on(request, state):
        return state
    if isinstance(request, Withdrawal):
        state = _withdrawn(state, request.node_id, image)
    # A replica that was fenced or has restarted since it caught up may not enter (KIP-841, KIP-903).
    elif all(node_id in image.active and image.is_current(node_id, epoch) for node_id, epoch in request.joining):
        state = with_isr(state, request.isr)
    # A refusal moves the epoch too. That tells the leader, and voids any copy of the request still on its way.
    return state._replace(partition_epoch=state.partition_epoch + 1)


def _withdrawn(state: PartitionState, node_id: int, image: Image) -> PartitionState:
    state = with_isr(state, without(state.isr, (node_id,)))
    if node_id in state.elr:
        last_known = among(state.replicas, (*state.last_known, node_id))
        state = state._replace(elr=without(state.elr, (node_id,)), last_known=last_known)
    if state.leader in (node_id, NO_LEADER):  # the new epoch also voids the log end that it may have reported
        return in_next_epoch(state, next(iter(among(state.isr, image.active)), NO_LEADER))
    return state


def rests_on(proposal: IsrProposal | Withdrawal, state: PartitionState) -> bool:
    """Whether the proposal was made from this very state, which is the compare of compare-and-set."""
    return proposal.partition_epoch == state.partition_epoch


def _with_report(state: PartitionState, report: LogEndReport, image: Image) -> PartitionState:
    end = report.end
    is_current = (state.leader, state.leader_epoch) == (NO_LEADER, report.leader_epoch)
    if not is_current or not image.is_current(end.node_id, end.broker_epoch) or end in state.log_ends:
        return state
    others = (other for other in state.log_ends if other.node_id != end.node_id)
    return state._replace(log_ends=(*others, end), partition_epoch=state.partition_epoch + 1)
