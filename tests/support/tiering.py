"""Brokers and topics that move their records to an object store at once."""

from contextlib import closing, contextmanager
from typing import NamedTuple

import pytest
from obstore.store import S3Store

from emberlog_common.kafka.client.reading import EARLIEST_LOCAL
from tests.support.proxy import FlakyHttpLink, Proxy
from tests.support.requests import batch, list_offset, produce
from tests.support.servers import seaweedfs
from tests.support.transactions import Stack
from tests.support.waiting import wait_for

TIERED = {"remote.storage.enable": "true", "local.retention.bytes": "0", "retention.ms": "-1"}
TURNED_OFF = {"remote.storage.enable": "false", "remote.log.delete.on.disable": "true"}


def tiering(url, interval_ms=20):
    return {
        "remote.log.storage.system.enable": "true",
        "remote.log.storage.url": url,
        "remote.log.manager.task.interval.ms": str(interval_ms),
        "log.retention.check.interval.ms": str(interval_ms),
        "log.segment.delete.delay.ms": "0",
    }


class Bucket(NamedTuple):
    url: str
    link: FlakyHttpLink
    store: S3Store  # past the link

    def names(self, folder=None):
        return sorted(found["path"] for found in self.store.list(folder).collect())


@contextmanager
def flaky_bucket():
    """A real S3 server, which this process and its children reach through a link that harms requests."""
    with seaweedfs() as s3, closing(Proxy()) as proxy, pytest.MonkeyPatch.context() as patch:
        link, url = proxy.link(s3.port, FlakyHttpLink), f"s3://{s3.bucket}/history"
        for name, setting in s3.variables(link.port).items():
            patch.setenv(name, setting)
        yield Bucket(url, link, S3Store.from_url(url, endpoint=s3.variables()["AWS_ENDPOINT_URL"]))


def local_start(wire, topic):
    return list_offset(wire, topic, EARLIEST_LOCAL, version=8).offset


def value(number):
    return b"%0100d" % number


class TieredStack(Stack):
    """Its topic "a" is tiered, and a segment of it holds five of `fill`'s records. The store is a folder by default."""

    def __init__(self, path, url=None, settings=None):
        self.store = path / "store"
        self.store.mkdir()
        super().__init__(path, tiering(url or self.store.as_uri()) | (settings or {}))
        self.written = []

    def __enter__(self):
        super().__enter__()
        assert self.configure(TIERED | {"segment.bytes": 900}) is None
        return self

    def configure(self, configs, topic="a"):
        """Returns the reason of a refusal."""
        changes = [{"name": name, "config_operation": 0, "value": str(value)} for name, value in configs.items()]
        request = {"resources": [{"resource_type": 2, "resource_name": topic, "configs": changes}]}
        return self.wire.call("incremental_alter_configs", 1, request).responses[0].error_message

    def fill(self, count, timestamps=None):
        """Writes a record a batch. With the 21 that most tests write, offsets 0 to 19 leave the disk."""
        for number in range(count):
            self.written.append(value(len(self.written)))
            records = batch(self.written[-1], timestamps=timestamps and [timestamps[number]])
            assert produce(self.wire, "a", records).error_code == 0

    def wait_until_remote(self, offset):
        wait_for(lambda: local_start(self.wire, "a") >= offset)

    def objects(self, pattern="*"):
        """The files of a store that is a folder. A name begins with the upload's first offset."""
        while True:
            try:
                return sorted(
                    (path for path in self.store.rglob(pattern) if path.suffix in (".log", ".json")),
                    key=lambda path: path.name,
                )
            except FileNotFoundError:  # a folder goes with its last file
                continue
