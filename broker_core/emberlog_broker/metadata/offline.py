"""Changes the users with no broker to ask: for the first one, or when the last password is lost."""

import asyncio
import os
from collections.abc import Mapping
from pathlib import Path
from uuid import uuid4

from emberlog_broker.log import layout
from emberlog_broker.log.directory import identity
from emberlog_broker.metadata.embedded_store import EmbeddedStore
from emberlog_broker.metadata.store import StoreError
from emberlog_broker.security.access import ChangeAccess
from emberlog_broker.settings.resolution import BrokerSettings
from emberlog_common.files import make_directory


def alter_access(static_settings: Mapping[str, str], change: ChangeAccess) -> str:
    """Makes the change in the store that a broker with these settings would use, and returns where that is."""
    settings = BrokerSettings(static_settings)
    return asyncio.run((_in_zookeeper if settings["zookeeper.connect"] else _in_directory)(settings, change))


async def _in_directory(settings: BrokerSettings, change: ChangeAccess) -> str:
    path = Path(settings["log.dirs"][0]).absolute()
    try:
        make_directory(path)
        lock = identity.lock(path)
        try:
            identity.claim(path, settings["node.id"], None)
            store = EmbeddedStore(path)
            await store.save_access(change((await store.load()).access))
        finally:
            os.close(lock)
    except OSError as error:
        raise StoreError(f"cannot use {path}: {error.strerror}") from None
    return str(path)


async def _in_zookeeper(settings: BrokerSettings, change: ChangeAccess) -> str:
    from emberlog_broker.metadata.zookeeper.session import ZooKeeperSession
    from emberlog_broker.metadata.zookeeper.store import ZooKeeperStore

    store = ZooKeeperStore(settings)
    try:
        await store.open(settings["zookeeper.connection.timeout.ms"])
        while (image := await store.read()) is None:
            await store.create(layout.format_id(uuid4()))
        await ZooKeeperSession(store, image.cluster_id).change(lambda image: image.with_access(change(image.access)))
    finally:
        await store.close()
    return f"ZooKeeper at {settings['zookeeper.connect']}"
