"""A partition's follower, for one leader epoch: where it stands, and what the leader's answer means for its log.

It cuts its log only where the leader shows that they differ (KIP-101, KIP-279). Its own watermark lags, and says
nothing of what is committed.
"""

from typing import NamedTuple

from emberlog_broker.metadata.topics import NO_EPOCH, PartitionState
from emberlog_broker.replication.machines.messages import FetchAnswer, FetchPosition, LogView, end_of_epoch, last_epoch
from emberlog_common.kafka.records.compression import Buffer


class Truncate(NamedTuple):
    offset: int


class Restart(NamedTuple):
    """Drop everything: the leader no longer has what would come next."""

    offset: int


class Extend(NamedTuple):
    """Append the records, then raise the offsets as far as the log allows."""

    records: Buffer
    high_watermark: int
    log_start_offset: int
    cleaned_by_all: int


Effect = Truncate | Restart | Extend


class Follower:
    def __init__(self, state: PartitionState, log: LogView) -> None:
        self.state, self._log = state, log

    def position(self) -> FetchPosition:
        log = self._log
        return FetchPosition(
            self.state.leader_epoch, log.log_end_offset, last_epoch(log), log.log_start_offset, log.cleaned_offset
        )

    def on_answer(self, asked: FetchPosition, answer: FetchAnswer) -> Effect | None:
        if not self.is_current(asked):
            return None
        if answer.diverges:
            return Truncate(self.common_end(answer))
        if asked.offset < answer.log_start_offset:
            return Restart(answer.log_start_offset)
        return Extend(answer.records, answer.high_watermark, answer.log_start_offset, answer.cleaned_by_all)

    def is_current(self, asked: FetchPosition) -> bool:
        """An answer to another epoch's question, or to one about the log as it was, is void."""
        log = self._log
        return asked[:3] == (self.state.leader_epoch, log.log_end_offset, last_epoch(log))

    def common_end(self, answer: FetchAnswer) -> int:
        if answer.diverging_epoch == NO_EPOCH:
            return answer.diverging_offset
        return min(answer.diverging_offset, end_of_epoch(self._log, answer.diverging_epoch)[1])
