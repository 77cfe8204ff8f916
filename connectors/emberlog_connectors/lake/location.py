"""Where a lake's files are: a folder, or a prefix in S3. Each machine logs in to S3 with its own AWS variables."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import unquote, urlsplit

import pyarrow as pa
import pyarrow.parquet as pq

from emberlog_common.errors import DefinitionError, EmberlogError, JobError
from emberlog_common.files import sync
from emberlog_connectors.connect.batch import PathName
from emberlog_connectors.connect.disk import made_folder, whole_file
from emberlog_connectors.spark.locations import is_url

if TYPE_CHECKING:
    from obstore.store import S3Store


class LakeError(EmberlogError):
    """A store or a table failed. A connector tries again."""


class LakeFolder:
    def __init__(self, path: PathName, is_shared: bool) -> None:
        self._root, self.is_shared = made_folder(path, "the sink's path", private=False), is_shared
        self.url = str(self._root)

    def names(self) -> list[str]:
        with self._failing():
            return [path.name for path in self._root.iterdir()]

    def put(self, name: str, content: pa.Buffer) -> None:
        if not self._root.is_dir():
            raise JobError(f"{self._root} is not a folder on every machine that writes to it")
        with whole_file(self._root / name) as file:
            file.write(content)

    def require(self, name: str) -> None:
        with self._failing():
            (self._root / name).stat()

    def rename(self, name: str, to: str) -> None:
        with self._failing():
            (self._root / name).replace(self._root / to)
            sync(self._root)

    def remove(self, name: str) -> None:
        with self._failing():
            (self._root / name).unlink(missing_ok=True)

    @contextmanager
    def _failing(self) -> Iterator[None]:
        try:
            yield
        except OSError as failure:
            raise LakeError(f"{failure.filename or self._root}: {failure.strerror}") from None


class LakeBucket:
    is_shared = True

    def __init__(self, url: str) -> None:
        if not find_spec("obstore"):
            raise DefinitionError("a sink on S3 needs an extra: pip install 'emberlog[s3]'")
        self.url = url

    def names(self) -> list[str]:
        with self._store() as store:
            return [each["path"] for each in store.list_with_delimiter()["objects"]]

    def put(self, name: str, content: pa.Buffer) -> None:
        with self._store() as store:  # in one request, since the pieces of an unfinished upload stay for good
            store.put(name, content.to_pybytes(), use_multipart=False)

    def require(self, name: str) -> None:
        with self._store() as store:
            store.head(name)

    def rename(self, name: str, to: str) -> None:
        with self._store() as store:
            store.rename(name, to)

    def remove(self, name: str) -> None:
        with self._store() as store:
            store.delete(name)

    @contextmanager
    def _store(self) -> Iterator["S3Store"]:
        from obstore.exceptions import BaseError
        from obstore.store import S3Store

        try:
            yield S3Store.from_url(self.url, retry_config={"max_retries": 3})
        except (BaseError, OSError) as failure:
            raise LakeError(f"{self.url}: {one_line(failure)}") from None


LakeLocation = LakeFolder | LakeBucket


def location_of(path: PathName) -> LakeLocation:
    """A plain path may be the driver's alone, and `file:///` says that every worker has mounted it."""
    if not is_url(path):
        return LakeFolder(path, is_shared=False)
    url = urlsplit(os.fspath(path))
    if not (url.query or url.fragment):
        if url.scheme == "file" and not url.netloc:
            return LakeFolder(Path(unquote(url.path)), is_shared=True)
        if url.scheme in ("s3", "s3a") and url.netloc and not {"@", ":"} & {*url.netloc}:
            return LakeBucket(f"s3://{url.netloc}{url.path.rstrip('/')}")
    raise DefinitionError("the sink's path must be a folder, file:///FOLDER or s3://BUCKET/PREFIX")


def as_parquet(rows: pa.Table) -> pa.Buffer:
    pq.write_table(rows, content := pa.BufferOutputStream())
    return content.getvalue()


def one_line(failure: Exception) -> str:
    return " ".join(str(failure).partition("Debug source")[0].split())
