"""What replicas say to each other and to the store, and what they may see of their logs."""

from typing import NamedTuple, Protocol

from emberlog_broker.log.partition.epochs import LeaderEpochs
from emberlog_broker.metadata.topics import NO_EPOCH, LogEnd, Replicas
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


Request = IsrProposal | LogEndReport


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
