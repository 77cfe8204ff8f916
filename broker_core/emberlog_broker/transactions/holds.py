"""A short pause in commits, during which no transaction is half marked. A backup notes its end offsets in one."""

import asyncio
from collections.abc import Collection
from uuid import UUID

from emberlog_broker.tasks import Tasks
from emberlog_broker.transactions.shard import TransactionShard
from emberlog_common.kafka.protocol.errors import ErrorCode, ProtocolError

MAX_HOLD_MS = 10_000


class Holds:
    def __init__(self, tasks: Tasks) -> None:
        self._tasks = tasks
        self._holder: UUID | None = None
        self._shards: list[TransactionShard] = []
        self._timer: asyncio.TimerHandle | None = None
        self._over = asyncio.Event()

    async def passed(self) -> None:
        """A commit may be decided after this, if nothing is awaited in between."""
        while self._timer:
            await self._over.wait()

    async def begin(
        self, holder: UUID | None, duration_ms: int, shards: Collection[TransactionShard]
    ) -> list[TransactionShard]:
        """Returns once the earlier decisions have all their markers."""
        if not 0 < duration_ms <= MAX_HOLD_MS:
            raise ProtocolError(ErrorCode.invalid_request, f"a hold lasts 1 to {MAX_HOLD_MS} ms, not {duration_ms}")
        if self._timer:
            raise ProtocolError(ErrorCode.concurrent_transactions, "another backup is holding commits")
        self._holder, self._shards, self._over = holder, list(shards), asyncio.Event()
        self._timer = self._tasks.call_later(duration_ms, self.end, holder)
        held = self._shards
        try:
            for shard in held:
                if not await shard.marked(shard.ledger.transactions_and_attempts(), duration_ms / 1000):
                    raise ProtocolError(ErrorCode.request_timed_out, "a transaction is waiting for its markers")
        except ProtocolError:
            self.end(holder)
            raise
        return held

    def end(self, holder: UUID | None) -> list[TransactionShard]:
        """Returns the shards that were held all along: none, if the hold ran out."""
        if not self._timer or holder != self._holder:
            return []
        self._timer.cancel()
        self._timer = None
        self._over.set()
        held, self._shards = self._shards, []
        return [shard for shard in held if not shard.closed]
