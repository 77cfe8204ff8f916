"""Copies from one leader all the partitions that this broker follows there."""

import asyncio
import logging
import secrets
from collections.abc import Collection, Mapping
from time import monotonic

from emberlog_broker.log.partition.log import Log
from emberlog_broker.metadata.machines.image import PartitionId
from emberlog_broker.metadata.machines.membership import Membership
from emberlog_broker.replication.fetch_session import REPLICATE
from emberlog_broker.replication.machines.requests import FetchAnswer, FetchPosition
from emberlog_broker.replication.machines.roles import Effect, Follower, Restart, Truncate
from emberlog_broker.replication.partition import Partition
from emberlog_broker.replication.peers import Peers
from emberlog_broker.settings.resolution import BrokerSettings
from emberlog_broker.tasks import Tasks
from emberlog_common.errors import EmberlogError
from emberlog_common.kafka.protocol.codec import Message
from emberlog_common.kafka.protocol.errors import ErrorCode, ProtocolError
from emberlog_common.kafka.records.batch import read_header

logger = logging.getLogger(__name__)

_MAX_WAIT = 0.5
_SESSION_LIFE = 5.0  # a new session carries what moves with no append: retention and the cleaner's progress
_FIRST_BACKOFF, _LAST_BACKOFF = 0.01, 1.0
_WARN_AFTER = 10.0  # a change of leader causes brief errors, which are no news


class Fetcher:
    """Lasts as long as its set of partitions and their leader epochs stay the same."""

    def __init__(
        self,
        leader_id: int,
        member: Membership,
        partitions: Mapping[Partition, Follower],
        peers: Peers,
        settings: BrokerSettings,
        tasks: Tasks,
    ) -> None:
        self.partitions, self.broker_epoch = partitions, member.epoch
        self._node_id, self._leader_id, self._peers = member.node_id, leader_id, peers
        self._timeout_ms = _MAX_WAIT * 1000 + settings["replica.socket.timeout.ms"]
        self._by_id = {PartitionId(p.topic_id, p.index): p for p in partitions if p.topic_id}
        self._asked: dict[PartitionId, FetchPosition] = {}  # what the leader's session holds
        self._failed: set[PartitionId] = set()
        self._backoff, self._retry_at = _FIRST_BACKOFF, 0.0
        self._warn_at = monotonic() + _WARN_AFTER
        self._task = tasks.spawn(self._run())

    def stop(self) -> None:
        self._task.cancel()

    async def _run(self) -> None:
        while True:
            try:
                await self._session()
            except ProtocolError as error:
                self._note(error)
                await asyncio.sleep(self._next_backoff())
            except Exception:
                logger.exception("copying from broker %d failed", self._leader_id)
                await asyncio.sleep(_LAST_BACKOFF)

    async def _session(self) -> None:
        ends = monotonic() + _SESSION_LIFE
        request = {"node_id": self._node_id, "broker_epoch": self.broker_epoch, "session_id": secrets.randbits(63)}
        self._asked, self._failed = {}, set()
        due, is_full = set(self._by_id), True
        while (now := monotonic()) < ends or is_full:
            if self._failed and now >= self._retry_at:
                due, self._failed = due | self._failed, set()
            positions = await self._moved(due)
            wait = min(_MAX_WAIT, self._retry_at - now) if self._failed else _MAX_WAIT
            body = request | {"is_full": is_full, "max_wait": max(int(wait * 1000), 1), "partitions": positions}
            response = await self._peers.call(self._leader_id, REPLICATE, 0, body, self._timeout_ms)
            if response.error_code:
                raise ProtocolError(ErrorCode(response.error_code))
            due, is_full = {key for answer in response.partitions if (key := self._take(answer))}, False
            if not self._failed:
                self._backoff, self._warn_at = _FIRST_BACKOFF, monotonic() + _WARN_AFTER

    async def _moved(self, due: Collection[PartitionId]) -> list[dict[str, object]]:
        """A position is a promise to keep what lies below it, so the fsync that `flush.messages` asks comes first."""
        unflushed = [key for key in due if self._by_id[key].log.needs_flush]
        if unflushed:
            await asyncio.gather(*map(self._flush, unflushed))
        positions = []
        for key in due:
            partition = self._by_id[key]
            if key in self._failed or partition.closed or partition.log.durability.failure:
                continue
            if (position := self.partitions[partition].position()) != self._asked.get(key):
                self._asked[key] = position
                positions.append(key._asdict() | position._asdict())
        return positions

    async def _flush(self, key: PartitionId) -> None:
        try:
            await self._by_id[key].flush()
        except ProtocolError as error:
            self._fail(key, error)

    def _take(self, message: Message) -> PartitionId | None:
        """Acts on one partition's answer, and returns the partition if its position may have moved."""
        key = PartitionId(message.topic_id, message.partition)
        partition, asked = self._by_id.get(key), self._asked.get(key)
        if partition is None or asked is None or partition.closed:
            return None
        answer = FetchAnswer(*(getattr(message, name) for name in FetchAnswer._fields))
        if answer.diverges:
            del self._asked[key]
        try:
            if message.error_code:
                raise ProtocolError(ErrorCode(message.error_code))
            if effect := self.partitions[partition].on_answer(asked, answer):
                carry_out(effect, partition.log)
        except EmberlogError as error:
            self._fail(key, error)
            return None
        return key

    def _fail(self, key: PartitionId, error: EmberlogError) -> None:
        self._asked.pop(key, None)
        if not self._failed:
            self._retry_at = monotonic() + self._next_backoff()
        self._failed.add(key)
        self._note(error, f" {self._by_id[key].log}")

    def _next_backoff(self) -> float:
        self._backoff = min(self._backoff * 2, _LAST_BACKOFF)
        return self._backoff

    def _note(self, error: EmberlogError, what: str = "") -> None:
        if (now := monotonic()) >= self._warn_at:
            self._warn_at = now + _WARN_AFTER
            logger.warning("cannot copy%s from broker %d: %s", what, self._leader_id, error)


def carry_out(effect: Effect, log: Log) -> None:
    if isinstance(effect, Truncate):
        level = logging.WARNING if effect.offset < log.high_watermark else logging.INFO
        logger.log(
            level, "cutting %s from offset %d to %d, to match its leader", log, log.log_end_offset, effect.offset
        )
        log.truncate_to(effect.offset)
    elif isinstance(effect, Restart):
        log.restart_at(effect.offset)
    else:
        if effect.records:
            first = read_header(effect.records).base_offset
            if first < log.log_start_offset == log.log_end_offset:  # the leader's log starts inside a batch
                log.restart_at(first)
            log.append_replicated(effect.records)
        log.advance_high_watermark(effect.high_watermark)
        log.advance_log_start_offset(min(effect.log_start_offset, log.high_watermark))
        log.cleaned_by_all = effect.cleaned_by_all
