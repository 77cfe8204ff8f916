"""This broker's session with ZooKeeper: reads the metadata, renews the lease, and makes changes."""

import asyncio
import logging
import threading
from collections.abc import Awaitable, Callable
from contextlib import suppress
from time import monotonic

from emberlog_broker.metadata.machines.image import Change, Image
from emberlog_broker.metadata.store import StoreError
from emberlog_broker.metadata.zookeeper.link import ZooKeeperAwayError
from emberlog_broker.metadata.zookeeper.store import ZooKeeperStore

logger = logging.getLogger(__name__)

_CHECKS = 8  # per timeout


class ZooKeeperSession:
    def __init__(self, store: ZooKeeperStore, cluster_id: str) -> None:
        self.on_read: Callable[[Image, float], object] = lambda image, asked_at: None
        self.apply: Callable[[Image], Awaitable[object]] | None = None
        self._store, self._cluster_id = store, cluster_id
        self._latest: Image | None = None
        self._applied: Image | None = None
        self._applying, self._changing = asyncio.Lock(), asyncio.Lock()

    async def read(self) -> Image:
        """Does not wait for the broker to act on it, so that opening many logs cannot cost the lease."""
        asked_at = monotonic()
        image = await self._store.read()
        if image is None or image.cluster_id != self._cluster_id:
            raise StoreError(f"ZooKeeper no longer holds cluster {self._cluster_id}")
        self._latest = image
        self.on_read(image, asked_at)
        return image

    async def catch_up(self, *, again: bool = False) -> Image:
        """Returns the current image, once the broker has acted on it."""
        image = await self.read()
        async with self._applying:
            image = self._latest or image
            if self.apply and (again or image is not self._applied):
                await self.apply(image)
                self._applied = image
        return image

    async def change(self, change: Change) -> bool:
        """Compare-and-set, begun anew whenever another broker gets in between. False if there was nothing to do."""
        async with self._changing:
            while True:
                before = await self.catch_up()
                if (after := change(before)) is before:
                    return False
                if await self._store.commit(before, after):
                    with suppress(ZooKeeperAwayError):
                        await self.catch_up()
                    return True

    async def change_fully(self, change: Change) -> None:
        """Repeats the change until it has nothing left to do, as it may be too large to make at once."""
        while await self.change(change):
            pass


class Watchdog:
    """Ends the session of a broker whose loop is stuck, on a dying disk for instance.

    ZooKeeper's client keeps the session alive from a thread of its own, so nobody else would ever take over.
    """

    def __init__(self, timeout: float, on_stuck: Callable[[], object]) -> None:
        self.interval = timeout / _CHECKS
        self._timeout, self._on_stuck = timeout, on_stuck
        self._fed_at = monotonic()
        self._stopped = threading.Event()
        threading.Thread(target=self._watch, name="emberlog-watchdog", daemon=True).start()

    def feed(self) -> None:
        self._fed_at = monotonic()

    def stop(self) -> None:
        self._stopped.set()

    def _watch(self) -> None:
        reported = None
        while not self._stopped.wait(self.interval):
            if (fed_at := self._fed_at) != reported and monotonic() - fed_at > self._timeout:
                reported = fed_at
                logger.warning("the broker has stood still for %.0f s, and gives up its place", monotonic() - fed_at)
                self._on_stuck()
