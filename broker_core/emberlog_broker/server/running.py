"""Runs a broker: on the caller's loop, in the foreground until a signal, or in a thread."""

import asyncio
import gc
import logging
import threading
from collections.abc import AsyncIterator, Callable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from pathlib import Path
from typing import NamedTuple, Self

import uvloop

from emberlog_broker.log.config import DirectoryConfig
from emberlog_broker.log.directory.data_directory import DataDirectory
from emberlog_broker.monitoring.monitor import Monitor
from emberlog_broker.server.broker import Broker
from emberlog_broker.server.network import Network, listen
from emberlog_broker.settings.broker_table import BROKER_SETTINGS
from emberlog_broker.settings.listeners import Endpoint, advertised, listeners
from emberlog_broker.settings.resolution import BrokerSettings, nearest_hint
from emberlog_common.allocator import reuse_buffers
from emberlog_common.signals import stop_requests

logger = logging.getLogger(__name__)


class Running(NamedTuple):
    broker: Broker
    address: str  # HOST:PORT of the first listener
    addresses: Mapping[str, str]  # by listener name


@asynccontextmanager
async def serving(static_settings: Mapping[str, str]) -> AsyncIterator[Running]:
    """Runs a broker on the caller's loop, and takes over that loop's default executor."""
    settings = BrokerSettings(static_settings)
    wanted = listeners(settings)
    loop = asyncio.get_running_loop()
    # Retention and the cleaner have a thread each on top, so that an fsync never waits behind them.
    loop.set_default_executor(ThreadPoolExecutor(settings["num.io.threads"] + 2, "emberlog-io"))
    async with AsyncExitStack() as stack:
        sockets = {name: stack.enter_context(listen(endpoint, settings)) for name, endpoint in wanted.items()}
        bound = {name: Endpoint(wanted[name].host, sockets[name].getsockname()[1]) for name in wanted}
        directory = stack.enter_context(_open_directory(settings))
        told = {name: advertised(settings, name, endpoint) for name, endpoint in bound.items()}
        broker = Broker(settings, directory, told)
        monitor = Monitor(broker.controller, broker.partitions, broker.groups, broker.peers, broker.remote)
        broker.meter = (await stack.enter_async_context(monitor)).meter
        stack.push_async_callback(broker.stop)
        await broker.start()
        network = Network(broker, sockets)
        stack.callback(network.close)
        stack.push_async_callback(broker.controller.hand_over)
        _warn_of_unused(settings)
        broker.gate.warn_of_gaps({name: Endpoint(*sock.getsockname()[:2]) for name, sock in sockets.items()})
        addresses = {
            name: str(at._replace(host="127.0.0.1") if at.host in ("", "0.0.0.0") else at) for name, at in bound.items()
        }
        with monitor.serving(network):
            yield Running(broker, next(iter(addresses.values())), addresses)


def _open_directory(settings: BrokerSettings) -> DataDirectory:
    config = DirectoryConfig(
        retention_check_interval_ms=settings["log.retention.check.interval.ms"],
        checkpoint_interval_ms=settings["log.flush.offset.checkpoint.interval.ms"],
        cleaner_enable=settings["log.cleaner.enable"],
        cleaner_backoff_ms=settings["log.cleaner.backoff.ms"],
        cleaner_dedupe_buffer_size=settings["log.cleaner.dedupe.buffer.size"],
        producer_id_expiration_ms=settings["producer.id.expiration.ms"],
        producer_id_expiration_check_interval_ms=settings["producer.id.expiration.check.interval.ms"],
    )
    return DataDirectory(Path(settings["log.dirs"][0]).absolute(), node_id=settings["node.id"], config=config)


def _warn_of_unused(settings: BrokerSettings) -> None:
    for name in settings.without_effect:
        logger.warning("setting %r has no effect%s", name, nearest_hint(name, BROKER_SETTINGS))
    for path in settings["log.dirs"][1:]:
        logger.warning("%r in log.dirs has no effect: a broker uses one data directory", path)
    for name in settings["controller.listener.names"] or ():
        logger.warning("listener %r has no effect: there is no KRaft controller", name)


def serve_until_signalled(settings: Mapping[str, str], on_ready: Callable[[Running], object]) -> None:
    """Serves in the main thread until SIGINT or SIGTERM, then stops cleanly."""

    async def serve() -> None:
        stop, loop = asyncio.Event(), asyncio.get_running_loop()
        with stop_requests(lambda: loop.call_soon_threadsafe(stop.set)):
            async with serving(settings) as running:
                reuse_buffers(4 << 20)
                gc.freeze()  # what start-up built lives on, so collections need not walk it
                on_ready(running)
                await stop.wait()

    uvloop.run(serve())


class BrokerThread:
    """A broker in a thread of this process. Entering raises whatever keeps it from starting."""

    address: str
    addresses: Mapping[str, str]
    broker: Broker  # belongs to the broker's thread

    def __init__(self, settings: Mapping[str, str]) -> None:
        self._settings = {name: str(value) for name, value in settings.items()}

    def __enter__(self) -> Self:
        self._started: Future[Running] = Future()
        self._stop_requested: Future[None] = Future()
        self._stopped: Future[None] = Future()
        self._thread = threading.Thread(target=self._run, name="emberlog-broker", daemon=True)
        self._thread.start()
        try:
            self.broker, self.address, self.addresses = self._started.result()
        except BaseException:
            with suppress(Exception):
                self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        if not self._stop_requested.done():
            self._stop_requested.set_result(None)
        self._thread.join()
        self._stopped.result()

    def _run(self) -> None:
        try:
            uvloop.run(self._serve())
        except BaseException as error:
            if not self._started.done():
                self._started.set_exception(error)
            self._stopped.set_exception(error)
        else:
            self._stopped.set_result(None)

    async def _serve(self) -> None:
        async with serving(self._settings) as running:
            self._started.set_result(running)
            await asyncio.wrap_future(self._stop_requested)
