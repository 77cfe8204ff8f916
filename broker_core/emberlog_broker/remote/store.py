"""The object store at `remote.log.storage.url`. Keys and the region come from AWS's environment variables."""

import asyncio
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import timedelta
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, cast
from urllib.parse import unquote, urlsplit

from emberlog_broker.log.errors import StorageError
from emberlog_common.errors import SettingError
from emberlog_common.files import make_directory, sync, write_atomically

if TYPE_CHECKING:
    from obstore.store import S3Store

_LINK_LIFE = timedelta(minutes=1)
_NAMES_PER_PAGE = 1000


class RemoteError(StorageError):
    """The store does not answer, or lacks what it must hold."""


class ObjectStore:
    def __init__(self, url: str) -> None:
        where = urlsplit(url)
        is_bucket = where.scheme == "s3" and where.netloc and "@" not in where.netloc
        if not (is_bucket or url.startswith("file:///")) or where.query or where.fragment:
            raise SettingError("remote.log.storage.url must be s3://BUCKET[/PREFIX] or file:///FOLDER")
        if not find_spec("obstore"):
            raise SettingError("tiered storage needs an extra: pip install 'emberlog[s3]'")
        from obstore.store import LocalStore, S3Store

        self.url, self.folder = url.rstrip("/"), None if is_bucket else Path(unquote(where.path))
        if self.folder and not self.folder.is_dir():  # making it could hide a file system that is not mounted
            raise SettingError(f"remote.log.storage.url names {self.folder}, which is not a folder")
        self._store: LocalStore | S3Store
        with self._failing_as("use", ""):
            if self.folder:
                self._store = LocalStore(self.folder, automatic_cleanup=True)
            else:
                self._store = S3Store.from_url(self.url, retry_config={"max_retries": 2})

    async def put(self, name: str, data: bytes) -> None:
        """Returns when the store has given the same bytes back."""
        with self._failing_as("write", name):
            if self.folder:
                await asyncio.to_thread(_write_durably, self.folder, name, data)
            else:  # in one request, since the pieces of an unfinished multipart upload stay for good
                await self._store.put_async(name, data, use_multipart=False)
        if await self.get(name) != data:
            raise RemoteError(f"{self.url}/{name} is not what was just written there")

    async def get(self, name: str, positions: range | None = None) -> bytes:
        with self._failing_as("read", name):
            if positions:
                return bytes(await self._store.get_range_async(name, start=positions.start, end=positions.stop))
            return bytes(await (await self._store.get_async(name)).bytes_async())

    async def names(self, folder: str) -> AsyncIterator[list[str]]:
        """Yields the names under a folder, a page at a time."""
        with self._failing_as("list", folder):
            async for page in self._store.list(folder, chunk_size=_NAMES_PER_PAGE):
                yield [found["path"] for found in page]

    async def folders(self, folder: str) -> Sequence[str]:
        with self._failing_as("list", folder):
            return (await self._store.list_with_delimiter_async(folder))["common_prefixes"]

    async def delete(self, names: list[str]) -> None:
        if names:
            with self._failing_as("delete", names[0]), suppress(FileNotFoundError):
                await self._store.delete_async(names)

    async def link(self, name: str) -> str:
        """Returns a URL at which anyone can read the object for a short while, or else the URL of its file."""
        if self.folder:
            return (self.folder / name).as_uri()
        from obstore import sign_async

        with self._failing_as("sign a link to", name):
            return await sign_async(cast("S3Store", self._store), "GET", name, _LINK_LIFE)

    @contextmanager
    def _failing_as(self, action: str, name: str) -> Iterator[None]:
        from obstore.exceptions import BaseError

        try:
            yield
        except FileNotFoundError:
            raise RemoteError(f"cannot {action} {self.url}/{name}: it, or the bucket, is missing") from None
        except (BaseError, OSError, ValueError) as error:
            # After its message, S3 may repeat the request, with the session token.
            cause = " ".join(str(error).partition("Debug source")[0].partition("</Message>")[0].split())
            raise RemoteError(f"cannot {action} {self.url}/{name}: {cause}") from None


def _write_durably(root: Path, name: str, data: bytes) -> None:
    """obstore's files are not flushed, and it lists none of the drafts that a kill leaves."""
    sync(root)  # raises if it has gone
    make_directory((root / name).parent)
    write_atomically(root / name, data)
    for folder in Path(name).parents:
        sync(root / folder)
