"""What the files in a query's checkpoint mean, on a local disk. Spark has no API that tells this without running it."""

import re
from pathlib import Path
from typing import NamedTuple

# Beside a file lie its checksums, as .NAME.crc and NAME.crc.
_BATCH_FILE = re.compile(r"\.?(\d+)(\.crc)*")
_STATE_FILE = re.compile(r"\.?(\d+)(?:_[\w-]+)?\.(changelog|delta|zip|snapshot)(\.crc)*")
_SNAPSHOTS = ("zip", "snapshot")


class LastBatches(NamedTuple):
    committed: int  # the last batch that is done, or -1
    planned: int  # the last that has its offsets: that one or the next


def last_batches(checkpoint: Path) -> LastBatches:
    committed = _last_batch(checkpoint / "commits")
    return LastBatches(committed, min(_last_batch(checkpoint / "offsets"), committed + 1))


def commit_files(checkpoint: Path, batches: LastBatches) -> list[Path]:
    return [checkpoint / "commits" / str(batches.committed)] if batches.committed >= 0 else []


def operator_id(index: int, count: int) -> int:
    """Spark numbers a chain of `count` stateful operators from the sink backwards. `index` counts from the source."""
    return count - 1 - index


def is_query(folder: Path) -> bool:
    return (folder / "metadata").is_file()


def _last_batch(folder: Path) -> int:
    return max((int(path.name) for path in folder.glob("*") if path.name.isdecimal()), default=-1)


def existed_at(path: Path, batches: LastBatches) -> bool:
    """Tells whether a file, named from the top of its checkpoint, was whole by the time of those batches."""
    top = path.parts[0]
    if ".tmp" in path.name:
        return False
    if top == "state" and (state := _STATE_FILE.fullmatch(path.name)):
        return int(state[1]) <= batches.committed + 1  # batch N writes version N + 1
    if (top in ("commits", "offsets") or "_metadata" in path.parts) and (batch := _BATCH_FILE.fullmatch(path.name)):
        return int(batch[1]) <= (batches.committed if top == "commits" else batches.planned)
    return True


def first_state_needed(paths: list[Path]) -> list[Path]:
    """A store loads from its last snapshot, or else from its first change."""
    found = [(state, path) for path in paths if (state := _STATE_FILE.fullmatch(path.name)) and not state[3]]
    found.sort(key=lambda pair: int(pair[0][1]))
    snapshots = [path for state, path in found if state[2] in _SNAPSHOTS]
    return snapshots[-1:] or [path for _, path in found[:1]]
