"""One partition in a data directory with a clock of its own, which tests can restart, kill and read back."""

import shutil
from dataclasses import replace
from itertools import count
from uuid import UUID

from emberlog_broker.log.config import DirectoryConfig, LogConfig
from emberlog_broker.log.directory.data_directory import DataDirectory
from emberlog_broker.log.steps import run_steps
from emberlog_common.kafka.records.batch import iter_headers
from emberlog_common.kafka.records.record import Record, build_batch, build_marker, read_records

TOPIC_ID = UUID(int=0xFBFF << 112 | 7)
START = 1_700_000_000_000
EAGER = DirectoryConfig(
    retention_check_interval_ms=0,
    checkpoint_interval_ms=0,
    cleaner_backoff_ms=0,
    producer_id_expiration_check_interval_ms=0,
)
EVERYTHING = 2**62


def batch(*values, timestamp=START, **fields):
    """Each value is bytes, or a key and a value."""
    pairs = [value if isinstance(value, tuple) else (None, value) for value in values]
    return bytes(build_batch([Record(timestamp=timestamp, key=key, value=value) for key, value in pairs], **fields))


def stored_bytes(log):
    return b"".join(found.read() for found in log.ranges(log.log_start_offset, EVERYTHING, EVERYTHING))


def stored_headers(log):
    return [header for _, header in iter_headers(stored_bytes(log))]


def decode(data, aborted=()):
    """As a consumer does: aborted data runs from a first offset to that producer's next marker."""
    ahead, aborting, records = sorted((first, producer) for producer, first, *_ in aborted), set(), []
    for position, header in iter_headers(data):
        while ahead and ahead[0][0] <= header.last_offset:
            aborting.add(ahead.pop(0)[1])
        if header.is_control:
            aborting.discard(header.producer_id)
        elif not (header.is_transactional and header.producer_id in aborting):
            records += read_records(data, position, header)
    return records


def read_all(log, committed=False):
    start, end = log.log_start_offset, log.last_stable_offset if committed else log.log_end_offset
    data = b"".join(found.read() for found in log.ranges(start, end, EVERYTHING))
    records = decode(data, log.aborted_transactions(start, end) if committed else ())
    return [record for record in records if record.offset >= start]


def file_contents(path):
    return {str(file.relative_to(path)): file.read_bytes() for file in path.rglob("*") if file.is_file()}


class Bench:
    def __init__(self, root, directory_config=EAGER, **settings):
        self.now, self.config = START, LogConfig(**settings)
        self._root, self._directory_config, self._copies = root, directory_config, count()
        self.directory = None
        self.open(root / "data")

    def open(self, path=None):
        self.close()
        self.path = path or self.path
        self.folder = self.path / "topic-0"
        self.directory = DataDirectory(self.path, config=self._directory_config, clock=lambda: self.now)
        self.log = self.directory.open_log("topic", 0, TOPIC_ID, self.config)

    def close(self):
        if self.directory:
            self.directory.close()

    def copy(self):
        """The files as kill -9 would leave them now."""
        return shutil.copytree(self.path, self._root / f"copy-{next(self._copies)}")

    def kill(self):
        """Leaves it closed, so that a test can damage the files before `open`."""
        self.path = self.copy()
        self.folder = self.path / "topic-0"
        self.close()

    def restart(self, how="clean"):
        if how == "kill":
            self.kill()
        self.open()

    def configure(self, **settings):
        self.config = self.log.config = replace(self.config, **settings)

    def append(self, *values, epoch=0, commit=True, **fields):
        return self._append(batch(*values, **{"timestamp": self.now, **fields}), epoch, commit)

    def send(self, producer, sequence, *values, producer_epoch=0, **fields):
        return self.append(
            *values, producer_id=producer, producer_epoch=producer_epoch, base_sequence=sequence, **fields
        )

    def transact(self, producer, *values, **fields):
        known = self.log.producers.get(producer)
        return self.send(producer, known.last_sequence + 1 if known else 0, *values, transactional=True, **fields)

    def end(self, producer, committed, producer_epoch=0, coordinator_epoch=0, commit=True):
        marker = build_marker(
            producer, producer_epoch, committed=committed, coordinator_epoch=coordinator_epoch, timestamp=self.now
        )
        return self._append(marker, 0, commit)

    def _append(self, data, epoch, commit):
        appended = self.log.append(data, epoch)
        if commit:
            self.log.advance_high_watermark(self.log.log_end_offset)
        return appended

    def maintain(self):
        run_steps(self.directory.maintain())

    def clean(self):
        run_steps(self.directory.clean())

    def flush(self):
        run_steps(self.log.flush())

    def offsets(self, committed=False):
        return [record.offset for record in read_all(self.log, committed)]

    def values(self, committed=False):
        return [record.value for record in read_all(self.log, committed)]

    def bases(self):
        return [segment.base_offset for segment in self.log.segments]

    def file(self, base_offset, suffix=".log"):
        return self.folder / f"{base_offset:020d}{suffix}"
