"""`leader-epoch-checkpoint`: where each leader epoch began. Replicas compare these to find where they diverge."""

from bisect import bisect_right
from pathlib import Path

from emberlog_broker.log.checkpoints import format_checkpoint, parse_checkpoint
from emberlog_broker.log.checksums import is_intact, seal
from emberlog_broker.log.disk import holds
from emberlog_common.files import write_atomically


class LeaderEpochs:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.entries: list[tuple[int, int]] = []  # epoch and start offset, both rising
        self.latest: int | None = None
        self.changed = False

    def load(self) -> bool:
        """Returns False if the file is missing or damaged."""
        try:
            if not is_intact(self.path):
                raise ValueError("wrong checksum")
            self._set([(int(epoch), int(offset)) for epoch, offset in parse_checkpoint(self.path.read_bytes())])
        except (FileNotFoundError, ValueError):
            self.changed = True
            return False
        self.changed = False
        return True

    def write(self) -> None:
        if self.changed:
            if not holds(self.path, content := format_checkpoint(self.entries)):
                write_atomically(self.path, content, durable=False)
            seal(self.path)
            self.changed = False

    def _set(self, entries: list[tuple[int, int]]) -> None:
        self.changed |= entries != self.entries
        self.entries, self.latest = entries, entries[-1][0] if entries else None

    def assign(self, epoch: int, start_offset: int) -> None:
        """Epochs that wrote nothing, or that this one contradicts, are dropped."""
        if epoch >= 0 and epoch != self.latest:
            earlier = [entry for entry in self.entries if entry[0] < epoch and entry[1] < start_offset]
            self._set([*earlier, (epoch, start_offset)])

    def epoch_at(self, offset: int) -> int | None:
        count = bisect_right(self.entries, offset, key=lambda entry: entry[1])
        return self.entries[count - 1][0] if count else None

    def end_offset_for(self, epoch: int, log_end_offset: int) -> tuple[int, int] | None:
        """The largest epoch not above the one asked, and where it ended. None for an epoch still to come."""
        if epoch == self.latest:
            return epoch, log_end_offset
        count = bisect_right(self.entries, epoch, key=lambda entry: entry[0])
        if epoch < 0 or count == len(self.entries):
            return None
        return self.entries[count - 1][0] if count else epoch, self.entries[count][1]

    def truncate_end(self, end_offset: int) -> None:
        self._set([entry for entry in self.entries if entry[1] < end_offset])

    def truncate_start(self, start_offset: int) -> None:
        if (epoch := self.epoch_at(start_offset)) is not None:
            self._set([(epoch, start_offset), *(entry for entry in self.entries if entry[1] > start_offset)])
