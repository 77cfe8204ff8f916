"""A broker's real data directory, with segments of a few batches. Its slow work goes a step at a time."""

import os

from emberlog_broker.log import layout
from emberlog_broker.log.config import DirectoryConfig
from emberlog_broker.log.directory.data_directory import DataDirectory
from emberlog_broker.log.steps import run_steps
from emberlog_common.kafka.records.batch import iter_headers
from tests.simulation.world import PARTITION, TOPIC

_CONFIG = DirectoryConfig(checkpoint_interval_ms=5000, cleaner_backoff_ms=0, cleaner_dedupe_buffer_size=4096)


class FileDisk:
    def __init__(self, path, configs, world, counts):
        self.path, self.directory = path, None
        self.logs = {}  # those of the latest process, which keep their offsets when it is gone
        self._configs, self._world, self._random, self._counts = configs, world, world.random, counts

    def start(self, process):
        self.directory = DataDirectory(self.path, config=_CONFIG, clock=self._world.clock)
        self.logs = {}
        self._repeat(process, self.directory.maintain, 3)
        self._repeat(process, self._clean, self._random.choice((3, 6, 20)))

    def _repeat(self, process, work, rest):
        def step(_, steps):
            if piece := next(steps, None):
                piece()
                self._world.later(self._random.random() / 20, process.node.receive, process, step, steps)
            else:
                self._repeat(process, work, rest)

        self._world.later(self._random.random() * 2 * rest, process.node.receive, process, step, work())

    def _clean(self):
        before = [(log, log.cleaned_offset) for log in self.logs.values()]
        yield from self.directory.clean()
        self._counts["compactions"] += sum(log.cleaned_offset > offset for log, offset in before)

    def open(self, index):
        self.logs[index] = self.directory.open_log(
            TOPIC, index, PARTITION.topic_id, self._configs[index], replicated=True
        )
        return self.logs[index]

    def delete(self, index):
        self.logs.pop(index, None)
        if layout.partition_folder(self.path, TOPIC, index).exists():
            self.directory.delete_log(TOPIC, index)

    def read(self, log, offset):
        found = log.read(offset, self._random.choice((1, 300, 5000)), log.log_end_offset)
        return found.read() if found else b""

    def flush(self):
        for log in self.logs.values():
            run_steps(log.flush())

    def stop(self):
        self.directory.close()
        self.directory = None

    def kill(self):
        if self.directory:
            self.directory._release()
            self.directory = None

    def lose_unflushed(self):
        """Each log loses its end, from some byte above what was flushed."""
        for log in self.logs.values():
            unflushed = [segment for segment in log.segments_from(log.flushed_offset) if segment.file.path.exists()]
            if unflushed:
                last = self._random.randrange(len(unflushed))
                path = unflushed[last].file.path
                os.truncate(path, self._random.randint(_end_below(path, log.flushed_offset), path.stat().st_size))
                for segment in unflushed[last + 1 :]:
                    segment.file.path.unlink()


def _end_below(path, offset):
    data = path.read_bytes()
    return max((at + header.size for at, header in iter_headers(data) if header.base_offset < offset), default=0)
