"""Producer ids, taken from blocks that the metadata store never hands out twice."""

import asyncio
from collections.abc import Awaitable, Callable

from emberlog_common.kafka.protocol.errors import ErrorCode, ProtocolError

_BLOCK_SIZE = 1000


class ProducerIds:
    def __init__(self, reserve: Callable[[int], Awaitable[int]]) -> None:
        self._reserve = reserve
        self._next = self._end = 0
        self._reserving = asyncio.Lock()

    async def refill(self) -> None:
        """One `take` succeeds after this, if nothing is awaited in between."""
        if self._next < self._end:
            return
        async with self._reserving:
            if self._next == self._end:
                try:
                    self._next = await self._reserve(_BLOCK_SIZE)
                except ProtocolError as error:
                    raise ProtocolError(ErrorCode.coordinator_not_available, str(error)) from error
                self._end = self._next + _BLOCK_SIZE

    def take(self) -> int:
        if self._next == self._end:
            raise ProtocolError(ErrorCode.coordinator_load_in_progress, "no producer id is reserved yet")
        self._next += 1
        return self._next - 1
