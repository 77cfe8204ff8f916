"""The names and the indexes of uploads, and which uploads count.

    <cluster id>/<topic id>/<partition>/v1/parts/<upload>.<number>.log        record batches, as in a segment
    <cluster id>/<topic id>/<partition>/v1/indexes/<upload>_<largest timestamp>_<bytes>.json

`<upload>` is the fields of `Upload`, joined by underscores. The indexes' names tell all that retention and a search
need, so a partition's catalogue is one listing.
"""

import re
from collections.abc import Iterable
from typing import NamedTuple
from uuid import UUID

import msgspec
from crc32c import crc32c

from emberlog_broker.log.layout import format_id
from emberlog_broker.metadata.topics import RemoteRange

PARTS, INDEXES = "v1/parts", "v1/indexes"
_UPLOAD = r"([0-9]{20})_([0-9]{20})_([0-9]+)_([0-9]+)_([0-9]+)"
_PART = re.compile(rf".*/{PARTS}/{_UPLOAD}\.[0-9]+\.log(?:\.tmp)?")
_INDEX = re.compile(rf".*/{INDEXES}/{_UPLOAD}_(-?[0-9]+)_([0-9]+)\.json(\.tmp)?")


def topic_folder(cluster_id: str, topic_id: UUID) -> str:
    """A restored backup keeps its topic ids, but is another cluster."""
    return f"{cluster_id}/{format_id(topic_id)}"


class Upload(NamedTuple):
    start: int
    end: int
    leader_epoch: int
    id: int  # when it began, in nanoseconds
    previous: int  # the id of the upload that it follows

    def __str__(self) -> str:
        return f"{self.start:020}_{self.end:020}_{self.leader_epoch}_{self.id}_{self.previous}"

    def part_name(self, folder: str, number: int) -> str:
        return f"{folder}/{PARTS}/{self}.{number}.log"


class Entry(NamedTuple):
    """An upload as the catalogue knows it."""

    upload: Upload
    max_timestamp: int
    size: int

    def index_name(self, folder: str) -> str:
        return f"{folder}/{INDEXES}/{self.upload}_{self.max_timestamp}_{self.size}.json"


class Block(NamedTuple):
    end: int  # the offset after its last batch
    part: int
    position: int
    length: int
    crc32c: int  # also covers the offsets, which a batch's own checksum does not
    max_timestamp: int
    aborted: list[tuple[int, int, int]]  # producer id, first offset and marker's offset of each that overlaps it


class _IndexFile(msgspec.Struct):
    crc32c: int
    blocks: msgspec.Raw


def encode_index(blocks: list[Block]) -> bytes:
    encoded = msgspec.json.encode(blocks)
    return msgspec.json.encode(_IndexFile(crc32c(encoded), msgspec.Raw(encoded)))


def decode_index(data: bytes, upload: Upload) -> list[Block] | None:
    """Returns None if it is damaged, or another upload's."""
    try:
        file = msgspec.json.decode(data, type=_IndexFile)
        blocks = msgspec.json.decode(file.blocks, type=list[Block])
    except ValueError:
        return None
    return blocks if file.crc32c == crc32c(bytes(file.blocks)) and blocks and blocks[-1].end == upload.end else None


def upload_of(name: str) -> Upload | None:
    """Returns None for an object that is not Emberlog's."""
    found = _PART.fullmatch(name) or _INDEX.fullmatch(name)
    return Upload(*map(int, found.groups()[:5])) if found else None


class Catalogue:
    """The uploads that make up a remote range, found by following each one to the one before it."""

    def __init__(self, index_names: Iterable[str], remote: RemoteRange) -> None:
        matches = (found for found in map(_INDEX.fullmatch, index_names) if found and not found[8])
        listed = [Entry(Upload(*map(int, found.groups()[:5])), int(found[6]), int(found[7])) for found in matches]
        by_id, wanted, reached = {entry.upload.id: entry for entry in listed}, remote.last_upload, remote.end
        chain: list[Entry] = []
        while reached > remote.start and (entry := by_id.pop(wanted, None)):
            chain.append(entry)
            wanted, reached = entry.upload.previous, entry.upload.start
        # Behind a lost index nothing says which uploads count, so all are kept. They hold the same records.
        doubtful = [entry for entry in listed if remote.start < entry.upload.end <= reached]
        self.entries = sorted(doubtful + chain, key=lambda entry: entry.upload.end)
        self._remote, self._sure_from, self._chain = remote, reached, {entry.upload.id for entry in chain}

    def is_garbage(self, upload: Upload, leader_epoch: int) -> bool:
        """Holds for good, however old the leader's view of the range is."""
        if upload.leader_epoch > leader_epoch:
            return False
        if upload.end > self._remote.end:
            return upload.leader_epoch < leader_epoch  # the leader's own may yet be added
        return upload.end <= self._remote.start or (upload.end > self._sure_from and upload.id not in self._chain)
