"""A cluster's metadata in ZooKeeper.

    /emberlog                           all but the following; the znode's version is the image's revision
    /emberlog/topics/<name>@<revision>  one topic, never rewritten: a change replaces the znode
    /emberlog/access                    the users and ACLs; the root names the revision that last changed them
    /emberlog/sessions/<broker epoch>   ephemeral, one for each running broker

Every change is one transaction that rewrites the root on condition of its version.
"""

import asyncio
from dataclasses import replace
from typing import Any
from uuid import UUID

import msgspec
from kazoo.exceptions import BadVersionError, NodeExistsError, NoNodeError
from kazoo.security import OPEN_ACL_UNSAFE

from emberlog_broker.metadata.machines.image import Image, Registration
from emberlog_broker.metadata.store import StoreError, decode_versioned
from emberlog_broker.metadata.topics import NEVER_TIERED, PartitionState, Topic
from emberlog_broker.metadata.zookeeper.link import ZooKeeperLink
from emberlog_broker.security.access import NO_ACCESS, AccessControl
from emberlog_broker.settings.resolution import BrokerSettings
from emberlog_common.kafka.protocol.errors import ErrorCode, ProtocolError

_MAX_CHANGE_BYTES = 1_000_000  # ZooKeeper hangs up on a request above a megabyte
_OPERATION_BYTES = 100


class _Root(msgspec.Struct):
    version: int
    cluster_id: str
    controller_id: int
    controller_epoch: int
    brokers: list[Registration]
    deleted_topics: tuple[UUID, ...]
    broker_configs: dict[str, dict[str, str]]
    next_producer_id: int
    access_revision: int = 0  # 0 while there is no such znode


class _Topic(msgspec.Struct):
    version: int
    topic_id: UUID
    configs: dict[str, str]
    partitions: tuple[PartitionState, ...]


class ZooKeeperStore(ZooKeeperLink):
    def __init__(self, settings: BrokerSettings) -> None:
        super().__init__(settings)
        self._access, self._access_revision = NO_ACCESS, 0
        self._image: Image | None = None
        self._topics: dict[str, Topic] = {}  # by znode
        self._znodes: dict[str, str] = {}  # of `_image`, by topic name
        self._reading = asyncio.Lock()

    def end_session(self, broker_epoch: int) -> None:
        """Ends a broker's session without waiting. Any thread may call it."""
        self._client.delete_async(f"{self._root}/sessions/{broker_epoch}")

    async def create(self, cluster_id: str) -> None:
        """Founds the cluster, unless another broker has."""
        if parent := self._root.rpartition("/")[0]:
            await self._ask(lambda: self._client.ensure_path_async(parent, OPEN_ACL_UNSAFE))  # others may share it
        transaction = self._client.transaction()
        transaction.create(self._root, _encode_root(Image(cluster_id), 0))
        transaction.create(f"{self._root}/topics")
        transaction.create(f"{self._root}/sessions")
        await self._commit(transaction, lost_race=NodeExistsError)

    async def read(self) -> Image | None:
        """Returns the image as it was at some moment during the call, or None if there is no cluster."""
        async with self._reading:
            while True:
                try:
                    if image := await self._read_once():
                        self._check_session_timeout()
                        return image
                except NoNodeError:
                    if await self._ask(lambda: self._client.exists_async(self._root)) is None:
                        return None

    async def commit(self, before: Image, after: Image) -> bool:
        """Returns False if the revision is no longer that of `before`, which must come from `read`."""
        if self._image is None or self._image.revision != before.revision:
            return False
        new_access = after.access is not before.access
        transaction = self._client.transaction()
        root = _encode_root(after, before.revision + 1 if new_access else self._access_revision)
        transaction.set_data(self._root, root, version=before.revision)
        size = len(root)
        if new_access:
            write = transaction.set_data if self._access_revision else transaction.create
            write(f"{self._root}/access", data := after.access.encode())
            size += len(data)
        for epoch in after.sessions - before.sessions:
            transaction.create(f"{self._root}/sessions/{epoch}", ephemeral=True)
        for name, topic in before.topics.items():
            if after.topics.get(name) is not topic:
                transaction.delete(f"{self._root}/topics/{self._znodes[name]}")
        for name, topic in after.topics.items():
            if before.topics.get(name) is not topic:
                # Release 0.1.0 refuses a state that has the last field, and may still run during an upgrade.
                states: Any = [state[:-1] if state.remote == NEVER_TIERED else state for state in topic.partitions]
                data = msgspec.json.encode(_Topic(1, topic.topic_id, dict(topic.configs), states))
                transaction.create(f"{self._root}/topics/{name}@{before.revision + 1}", data)
                size += len(data)
        if size + sum(len(op.path) + _OPERATION_BYTES for op in transaction.operations) > _MAX_CHANGE_BYTES:
            raise ProtocolError(
                ErrorCode.policy_violation, "the change is larger than the megabyte that ZooKeeper takes"
            )
        return await self._commit(transaction, lost_race=BadVersionError)

    async def _read_once(self) -> Image | None:
        """Returns None if the revision changed meanwhile. ZooKeeper answers one session's requests in order."""
        client, root = self._client, self._root
        _, (data, stat), sessions, stat_after = await self._ask_all(
            lambda: [
                client.sync_async(root),  # our server may be behind the ensemble's leader
                client.get_async(root, watch=self._changed),
                client.get_children_async(f"{root}/sessions", watch=self._changed),
                client.exists_async(root),
            ]
        )
        if stat_after is None or stat_after.version != stat.version:
            return None
        if self._image is None or self._image.revision != stat.version:
            stored = decode_versioned(data, _Root, f"{root} in ZooKeeper")
            access = self._access if stored.access_revision == self._access_revision else await self._read_access()
            znodes, stat_after = await self._ask_all(
                lambda: [client.get_children_async(f"{root}/topics"), client.exists_async(root)]
            )
            if stat_after is None or stat_after.version != stat.version:
                return None
            await self._read_topics(znodes)
            self._access, self._access_revision = access, stored.access_revision
            self._image = self._image_of(stored, stat.version)
        if (live := frozenset(map(int, sessions))) != self._image.sessions:
            self._image = replace(self._image, sessions=live)
        return self._image

    async def _read_topics(self, znodes: list[str]) -> None:
        new = [znode for znode in znodes if znode not in self._topics]
        found = await self._ask_all(lambda: [self._client.get_async(f"{self._root}/topics/{z}") for z in new])
        for znode, (data, _) in zip(new, found, strict=True):
            stored = decode_versioned(data, _Topic, f"{self._root}/topics/{znode} in ZooKeeper")
            self._topics[znode] = Topic(znode.partition("@")[0], stored.topic_id, stored.partitions, stored.configs)
        self._topics = {znode: self._topics[znode] for znode in sorted(znodes)}

    async def _read_access(self) -> AccessControl:
        try:
            data, _ = await self._ask(lambda: self._client.get_async(f"{self._root}/access"))
        except NoNodeError:
            raise StoreError(f"{self._root}/access is missing from ZooKeeper") from None
        return decode_versioned(data, AccessControl, f"{self._root}/access in ZooKeeper")

    def _image_of(self, root: _Root, revision: int) -> Image:
        self._znodes = {topic.name: znode for znode, topic in self._topics.items()}
        return Image(
            root.cluster_id,
            revision,
            root.controller_id,
            root.controller_epoch,
            {broker.node_id: broker for broker in root.brokers},
            {topic.name: topic for topic in self._topics.values()},
            root.deleted_topics,
            root.broker_configs,
            root.next_producer_id,
            access=self._access,
        )


def _encode_root(image: Image, access_revision: int) -> bytes:
    root = _Root(
        1,
        image.cluster_id,
        image.controller_id,
        image.controller_epoch,
        list(image.brokers.values()),
        image.deleted_topics,
        {scope: dict(configs) for scope, configs in image.broker_configs.items()},
        image.next_producer_id,
        access_revision,
    )
    return msgspec.json.encode(root)
