"""Loads one partition's objects, and checks each."""

from dataclasses import dataclass

from crc32c import crc32c

from emberlog_broker.metadata.topics import RemoteRange
from emberlog_broker.remote.store import ObjectStore, RemoteError
from emberlog_broker.remote.uploads import INDEXES, Block, Catalogue, Entry, Upload, decode_index


@dataclass(frozen=True)
class PartitionObjects:
    store: ObjectStore
    folder: str

    async def catalogue(self, remote: RemoteRange) -> Catalogue:
        return Catalogue([name async for page in self.store.names(f"{self.folder}/{INDEXES}") for name in page], remote)

    async def index(self, entry: Entry) -> list[Block]:
        name = entry.index_name(self.folder)
        if blocks := decode_index(await self.store.get(name), entry.upload):
            return blocks
        raise RemoteError(f"{self.store.url}/{name} is damaged")

    async def batches(self, upload: Upload, block: Block) -> bytes:
        name = upload.part_name(self.folder, block.part)
        data = await self.store.get(name, range(block.position, block.position + block.length))
        if (len(data), crc32c(data)) != (block.length, block.crc32c):
            raise RemoteError(f"{self.store.url}/{name} is damaged after byte {block.position}")
        return data

    def missing_index(self) -> RemoteError:
        return RemoteError(f"{self.store.url}/{self.folder}/{INDEXES} has no index of them")
