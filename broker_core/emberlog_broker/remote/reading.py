"""Reads a partition's remote range through the cache. Each call may raise `NotLoadedError`."""

import asyncio
from bisect import bisect_right
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from itertools import islice
from typing import NamedTuple, TypeVar

from emberlog_broker.log.partition.reader import TimestampOffset, find_timestamp
from emberlog_broker.metadata.topics import RemoteRange
from emberlog_broker.remote.cache import Cache, Load, NotLoadedError
from emberlog_broker.remote.objects import PartitionObjects
from emberlog_broker.remote.store import RemoteError
from emberlog_broker.remote.uploads import Block, Entry, Upload
from emberlog_common.kafka.records.batch import NO_TIMESTAMP, BatchHeader, iter_headers, read_header

T = TypeVar("T")

_BLOCKS_AHEAD = 6
_READ_SECONDS = 20  # within a client's usual patience
_LISTING_BYTES = 1 << 17  # what a catalogue or an index counts for in the cache


class RemoteBatches(NamedTuple):
    batches: bytes
    next_offset: int
    aborted: list[tuple[int, int]]  # producer ids and first offsets


class Located(NamedTuple):
    """A block, with the offsets that it holds."""

    upload: Upload
    block: Block
    offsets: range

    def aborted_from(self, offset: int) -> list[tuple[int, int]]:
        """One that ended earlier would make a reader drop that producer's later transactions."""
        return [(producer, first) for producer, first, marker in self.block.aborted if marker >= offset]


class RemoteReader:
    def __init__(self, name: str, remote: RemoteRange, objects: PartitionObjects, cache: Cache) -> None:
        self._name, self._remote, self._objects, self._cache = name, remote, objects, cache
        self._catalogue_key = objects.folder, remote.last_upload

    def read(self, offset: int, max_bytes: int) -> RemoteBatches:
        """Gives the batch that holds `offset`, and those after it in its block that fit."""
        blocks = self.blocks_from(offset)
        first = next(blocks)
        try:
            data = self._batches(first)
        finally:
            with suppress(NotLoadedError, RemoteError):
                for ahead in islice(blocks, _BLOCKS_AHEAD):
                    self._cache.load_ahead(*self._loading(ahead))
        next_offset = first.offsets.stop
        if len(data) > max_bytes or read_header(data).last_offset < offset:
            wanted = ((at, header) for at, header in iter_headers(data) if header.last_offset >= offset)
            start, header = next(wanted)
            stop, next_offset = start + header.size, header.last_offset + 1
            for at, header in wanted:
                if at + header.size - start > max_bytes:
                    break
                stop, next_offset = at + header.size, header.last_offset + 1
            data = data[start:stop]
        return RemoteBatches(data, next_offset, first.aborted_from(offset))

    def offset_for_timestamp(self, timestamp: int) -> TimestampOffset | None:
        start = self._remote.start
        for entry in self._entries_from(start):
            for located in self._blocks(entry, start) if entry.max_timestamp >= timestamp else ():
                data = self._batches(located) if located.block.max_timestamp >= timestamp else b""
                for at, header in iter_headers(data):
                    if found := find_timestamp(data, at, header, timestamp, start):
                        return TimestampOffset(found[1], found[0], header.partition_leader_epoch)
        return None

    def max_timestamp(self) -> int:
        """Leaves out the records that trimming has hidden."""
        start = self._remote.start
        oldest, *later = self._entries_from(start)
        first, *rest = self._blocks(oldest, start)
        headers = [h for _, h in iter_headers(self._batches(first)) if h.record_count and h.last_offset >= start]
        pieces: list[BatchHeader | Block | Entry] = [*headers, *(located.block for located in rest), *later]
        return max((piece.max_timestamp for piece in pieces), default=NO_TIMESTAMP)

    def blocks_from(self, offset: int) -> Iterator[Located]:
        """Yields one at least, or raises."""
        if offset >= self._remote.end:
            raise RemoteError(f"offset {offset} of {self._name} is neither in its log nor in the object store")
        for entry in self._entries_from(offset):
            yield from self._blocks(entry, offset)
            offset = entry.upload.end

    def _entries_from(self, offset: int) -> Iterator[Entry]:
        """Raises on reaching offsets that no upload holds."""
        remote, load = self._remote, partial(self._objects.catalogue, self._remote)
        with self._reading(range(offset, remote.end)):
            entries = self._cache.get(self._catalogue_key, _LISTING_BYTES, _in_time(load)).entries
        while offset < remote.end:
            later = range(bisect_right(entries, offset, key=lambda entry: entry.upload.end), len(entries))
            entry = next((entries[at] for at in later if entries[at].upload.start <= offset), None)
            if entry is None:
                self._cache.expire(self._catalogue_key)  # the index may be put back
                with self._reading(range(offset, min((entries[at].upload.start for at in later), default=remote.end))):
                    raise self._objects.missing_index()
            yield entry
            offset = entry.upload.end

    def _blocks(self, entry: Entry, offset: int) -> Iterator[Located]:
        upload = entry.upload
        with self._reading(range(upload.start, upload.end)):
            key = self._objects.folder, upload
            blocks = self._cache.get(key, _LISTING_BYTES, _in_time(partial(self._objects.index, entry)))
        for number in range(bisect_right(blocks, offset, key=lambda block: block.end), len(blocks)):
            start = blocks[number - 1].end if number else upload.start
            yield Located(upload, blocks[number], range(start, blocks[number].end))

    def _batches(self, located: Located) -> bytes:
        with self._reading(located.offsets):
            return self._cache.get(*self._loading(located))

    def _loading(self, located: Located) -> tuple[object, int, Load[bytes]]:
        upload, block, _ = located
        key = self._objects.folder, upload.id, block.end
        return key, block.length, _in_time(partial(self._objects.batches, upload, block))

    @contextmanager
    def _reading(self, offsets: range) -> Iterator[None]:
        try:
            yield
        except RemoteError as error:
            lost = f"offsets {offsets.start} to {offsets.stop - 1} of {self._name}"
            raise RemoteError(f"{lost} can't be read: {error}") from None


def _in_time(load: Load[T]) -> Load[T]:
    async def limited() -> T:
        try:
            async with asyncio.timeout(_READ_SECONDS):
                return await load()
        except TimeoutError:
            raise RemoteError(f"the object store has not answered for {_READ_SECONDS} s") from None

    return limited
