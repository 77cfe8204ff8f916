"""How a replica's request changes the metadata.

A request gets no answer, for an answer could be lost. Its sender repeats it until the partition's state moves on.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace
from uuid import UUID

from emberlog_broker.metadata.machines.elections import with_isr
from emberlog_broker.metadata.machines.image import Image, PartitionId
from emberlog_broker.metadata.topics import NO_LEADER, PartitionState, Topic
from emberlog_broker.replication.machines.messages import IsrProposal, LogEndReport, Request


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
    # A replica that was fenced or has restarted since it caught up may not enter (KIP-841, KIP-903).
    if all(node_id in image.active and image.is_current(node_id, epoch) for node_id, epoch in request.joining):
        state = with_isr(state, request.isr)
    # A refusal moves the epoch too. That tells the leader, and voids any copy of the request still on its way.
    return state._replace(partition_epoch=state.partition_epoch + 1)


def rests_on(proposal: IsrProposal, state: PartitionState) -> bool:
    """Whether the proposal was made from this very state, which is the compare of compare-and-set."""
    return proposal.partition_epoch == state.partition_epoch


def _with_report(state: PartitionState, report: LogEndReport, image: Image) -> PartitionState:
    end = report.end
    is_current = (state.leader, state.leader_epoch) == (NO_LEADER, report.leader_epoch)
    if not is_current or not image.is_current(end.node_id, end.broker_epoch) or end in state.log_ends:
        return state
    others = (other for other in state.log_ends if other.node_id != end.node_id)
    return state._replace(log_ends=(*others, end), partition_epoch=state.partition_epoch + 1)
