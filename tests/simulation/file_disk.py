"""A broker's real data directory, with segments of a few batches. Its slow work goes a step at a time."""

import os

from emberlog_broker.log import layout
from emberlog_broker.log.config import DirectoryConfig
from emberlog_broker.log.directory.data_directory import DataDirectory
from emberlog_broker.log.errors import DamageError
from emberlog_broker.log.steps import run_steps
from emberlog_common.kafka.records.batch import iter_headers
from tests.simulation.repairing import Repair
from tests.simulation.world import PARTITION, TOPIC
from tests.support.logs import EVERYTHING

_CONFIG = DirectoryConfig(checkpoint_interval_ms=5000, cleaner_backoff_ms=0, cleaner_dedupe_buffer_size=4096)


class FileDisk:
    def __init__(self, path, configs, world, counts):
        self.path, self.directory = path, None
        self.logs = {}  # those of the latest process, which keep their offsets when it is gone
        self.harms, self.ever_harmed = set(), set()  # the second holds partitions
        self._configs, self._world, self._random, self._counts = configs, world, world.random, counts

    def folder(self, index):
        return layout.partition_folder(self.path, TOPIC, index)

    def harms_to(self, index):
        return {harm for harm in self.harms if harm.index == index}

    @property
    def in_repair(self):
        return [index for _, index in self.directory.repairs]

    def start(self, process):
        self.directory = DataDirectory(self.path, config=_CONFIG, clock=self._world.clock)
        self.logs, self._process = {}, process
        self._repeat(process, self.directory.maintain, 3)
        self._repeat(process, self._clean, self._random.choice((3, 6, 20)))
        self._repeat(process, self._scrub, self._random.choice((1, 4)))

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

    def _scrub(self):
        """It passes over the logs that nothing has harmed, to save time."""
        for index, log in list(self.logs.items()):
            if harms := self.harms_to(index):
                generation = log.generation
                for segment in log.segments.copy():
                    yield from self.directory.scrub.check(log, segment)
                if not (log.damage or log.durability.failure) and log.generation == generation:
                    self.harms -= harms  # a start, a truncation or the cleaner has done away with them

    def open(self, index):
        """Returns None while the log is in repair."""
        named = TOPIC, index, PARTITION.topic_id, self._configs[index]
        if index in self.in_repair:
            return None
        try:
            self.logs[index] = self.directory.open_log(*named, replicated=True)
        except DamageError:
            if index not in self.ever_harmed:
                raise
            Repair(self._process, index, self.directory.begin_repair(*named))
            return None
        return self.logs[index]

    def delete(self, index):
        self.logs.pop(index, None)
        self.harms -= self.harms_to(index)
        if self.folder(index).exists():
            self.directory.delete_log(TOPIC, index)

    def read(self, log, offset, *, recheck):
        found = log.read(offset, self._random.choice((1, 300, 5000)), log.log_end_offset, recheck=recheck)
        return found.read() if found else b""

    def flush(self):
        for index, log in self.logs.items():
            if not log.damage:
                with self._process.run.despite_damage(index):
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
        for index, log in self.logs.items():
            unflushed = [segment for segment in log.segments_from(log.flushed_offset) if segment.file.path.exists()]
            if unflushed and not (log.damage or self.harms_to(index)):
                last = self._random.randrange(len(unflushed))
                path = unflushed[last].file.path
                os.truncate(path, self._random.randint(_end_below(path, log.flushed_offset), path.stat().st_size))
                for segment in unflushed[last + 1 :]:
                    segment.file.path.unlink()


def checked_bytes(log):
    """Reads it all, and trusts nothing that this process has written or checked before."""
    data, offset = b"", 0
    while found := log.read(offset, EVERYTHING, EVERYTHING, recheck=True):
        data, offset = data + found.read(), found.next_offset
    return data


def _end_below(path, offset):
    data = path.read_bytes()
    return max((at + header.size for at, header in iter_headers(data) if header.base_offset < offset), default=0)
