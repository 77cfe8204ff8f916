"""Reads blocks of a tiered partition from the object store, at a URL that the broker has given."""

from collections.abc import Sequence
from functools import cache
from time import monotonic
from typing import TYPE_CHECKING
from urllib.parse import unquote, urlsplit

from crc32c import crc32c

from emberlog_common.kafka.protocol.codec import Message

if TYPE_CHECKING:
    import urllib3

_TIMEOUT, _REST_AFTER_FAILURE = 5, 60  # seconds
_failed_at: dict[str, float] = {}  # by host


def read_blocks(url: str, blocks: Sequence[Message]) -> bytes | None:
    """The blocks follow each other. Returns None if they are out of reach or damaged, so that the broker is asked."""
    import urllib3

    where, start, length = urlsplit(url), blocks[0].position, sum(block.length for block in blocks)
    if monotonic() - _failed_at.get(where.netloc, -_REST_AFTER_FAILURE) < _REST_AFTER_FAILURE:
        return None
    try:
        if where.scheme == "file":
            with open(unquote(where.path), "rb") as file:  # noqa: PTH123
                file.seek(start)
                data = file.read(length)
        else:
            data = _pool().request("GET", url, headers={"Range": f"bytes={start}-{start + length - 1}"}).data
    except urllib3.exceptions.HTTPError:
        _failed_at[where.netloc] = monotonic()  # or each read would wait for a store that only the brokers can reach
        return None
    except OSError:
        return None
    view = memoryview(data)
    is_sound = all(crc32c(view[block.position - start :][: block.length]) == block.crc32c for block in blocks)
    return data if is_sound and len(data) == length else None


@cache
def _pool() -> "urllib3.PoolManager":
    """httpx parses an answer in Python, which would halve the rate."""
    import urllib3

    return urllib3.PoolManager(timeout=_TIMEOUT, retries=1)
