"""A clustered broker's background duties: stay registered, do the controller's work, and pass on ISR changes."""

import asyncio
import logging
from collections.abc import Awaitable
from time import monotonic, thread_time

from emberlog_broker.metadata.controller import MetadataCache
from emberlog_broker.metadata.machines.control import ActiveController
from emberlog_broker.metadata.machines.image import Image
from emberlog_broker.metadata.machines.membership import Membership, NodeIdInUseError
from emberlog_broker.metadata.zookeeper.link import ZooKeeperAwayError
from emberlog_broker.metadata.zookeeper.session import ZooKeeperSession
from emberlog_broker.replication.machines.requests import grant
from emberlog_broker.replication.replica_manager import ReplicaManager
from emberlog_broker.tasks import Tasks
from emberlog_common.errors import EmberlogError

logger = logging.getLogger(__name__)

_TICK_SECONDS = 0.1
_REST_PER_WORK = 20  # with thousands of partitions, the tick slows down
_RENEWALS_PER_SESSION = 8
_REOPEN_INTERVAL_MS = 10_000


class ClusterDuties:
    def __init__(
        self,
        metadata: MetadataCache,
        session: ZooKeeperSession,
        member: Membership,
        control: ActiveController,
        replicas: ReplicaManager,
    ) -> None:
        self._metadata, self._session, self._member = metadata, session, member
        self._control, self._replicas = control, replicas
        self._woken = asyncio.Event()
        self._settled: Image | None = None  # the last image in which the controller found nothing to do
        self._trouble: type[EmberlogError] | None = None

    def wake(self) -> None:
        self._woken.set()

    async def start(self, tasks: Tasks) -> None:
        """Returns once the controller has admitted this broker."""
        metadata, settings = self._metadata, self._metadata.settings
        timeout_ms = settings["zookeeper.session.timeout.ms"]
        # A predecessor's session, or a dead controller's, takes a timeout to expire.
        deadline = monotonic() + (2 * timeout_ms + settings["zookeeper.connection.timeout.ms"]) / 1000
        id_deadline = monotonic() + 2 * timeout_ms / 1000
        while not self._member.is_serving(metadata.image):
            try:
                await self._govern()
            except (NodeIdInUseError, ZooKeeperAwayError) as error:
                if monotonic() > (id_deadline if isinstance(error, NodeIdInUseError) else deadline):
                    raise
            if monotonic() > deadline:
                raise ZooKeeperAwayError(f"the controller, broker {metadata.controller_id}, does not respond")
            await asyncio.sleep(0.02)
        tasks.spawn(self._follow())
        tasks.every(_TICK_SECONDS * 1000, lambda: self._reporting(self._send_requests()))
        tasks.every(timeout_ms / _RENEWALS_PER_SESSION, lambda: self._reporting(self._renew()))
        tasks.every(_REOPEN_INTERVAL_MS, lambda: self._reporting(self._reopen()))
        if settings["auto.leader.rebalance.enable"]:
            interval_ms = settings["leader.imbalance.check.interval.seconds"] * 1000
            tasks.every(interval_ms, lambda: self._reporting(self._rebalance()))
        self.wake()

    async def _follow(self) -> None:
        while True:
            await self._woken.wait()
            self._woken.clear()
            try:
                await self._reporting(self._govern())
            except Exception:
                logger.exception("acting on the cluster's metadata failed")

    async def _govern(self) -> None:
        await self._session.change_fully(self._step)
        if self._trouble:
            self._trouble = None
            logger.info("back in touch with the cluster")

    def _step(self, image: Image) -> Image:
        if not self._member.is_registered(image):
            return self._member.register(image)
        if image is self._settled:
            return image
        following = self._control.step(image, self._member.epoch)
        self._settled = image if following is image else None
        return following

    async def _renew(self) -> None:
        """Renews the lease, and makes up for a watch that was lost with a connection."""
        await self._session.read()
        self.wake()

    async def _send_requests(self) -> None:
        began = thread_time()
        requests = self._replicas.requests(self._metadata.image)
        rest = (thread_time() - began) * _REST_PER_WORK
        if requests:
            await self._session.change_fully(lambda image: grant(image, requests))
        if rest > _TICK_SECONDS:
            await asyncio.sleep(rest - _TICK_SECONDS)

    async def _rebalance(self) -> None:
        await self._session.change_fully(lambda image: self._control.rebalance(image, self._member.epoch))

    async def _reopen(self) -> None:
        if self._replicas.unopened:
            await self._session.catch_up(again=True)

    async def _reporting(self, work: Awaitable[None]) -> None:
        """Every duty is tried again soon, so a lasting fault is logged once."""
        try:
            await work
        except EmberlogError as error:
            if type(error) is not self._trouble:
                logger.warning("%s", error)
            self._trouble = type(error)
