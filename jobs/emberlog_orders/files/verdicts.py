"""The decisions on one run's orders: gathered on disk as they arrive, and then written as the verdict file."""

import csv
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

import msgspec

from emberlog import EmberlogError
from emberlog_orders.files.scratch import Scratch
from emberlog_orders.model import Decision

# A spreadsheet set to another separator, or blind to quotes, also begins a cell after these, in the middle of ours.
_FORMULA = re.compile(r"""(?:\A|(?<=[;\t\r\n]))(?=[\s"]*[=+\-@\uff1d\uff0b\uff0d\uff20])|\A(?=[\t\r])""")
_NUMBER = re.compile(r"[+-]?[0-9]+(\.[0-9]+)?")
_encode, _decode = msgspec.msgpack.Encoder().encode, msgspec.msgpack.Decoder(Decision).decode


class Decisions:
    def __init__(self) -> None:
        self._scratch = Scratch("CREATE TABLE decisions (id TEXT PRIMARY KEY, decision BLOB);")

    def expect(self, ids: Iterable[str]) -> None:
        self._scratch.write("INSERT OR IGNORE INTO decisions VALUES (?, NULL)", zip(ids))

    def record(self, decisions: Iterable[tuple[str, Decision]]) -> int:
        """Keeps the last decision on each expected order, and returns how many of these were for one."""
        rows = ((_encode(decision), id) for id, decision in decisions)
        return self._scratch.write("UPDATE decisions SET decision = ? WHERE id = ?", rows)

    def add(self, decisions: Iterable[tuple[str, Decision]]) -> None:
        rows = ((id, _encode(decision)) for id, decision in decisions)
        self._scratch.write("INSERT OR REPLACE INTO decisions VALUES (?, ?)", rows)

    def undecided(self) -> tuple[int, str | None]:
        """Returns how many expected orders have no decision, and the id of one of them."""
        count, id = next(self._scratch.read("SELECT count(*), min(id) FROM decisions WHERE decision IS NULL"))
        return count, id

    def items(self) -> Iterator[tuple[str, Decision]]:
        """Yields each decided order's id and decision, sorted by the id as text."""
        for id, decision in self._scratch.read("SELECT * FROM decisions WHERE decision IS NOT NULL ORDER BY id"):
            yield id, _decode(decision)

    def values(self) -> Iterator[Decision]:
        return (decision for _, decision in self.items())


def check_writable(path: Path, inputs: Iterable[Path]) -> None:
    """Refuses a wrong --out before the work is done, not after it."""
    if path.is_dir():
        raise EmberlogError(f"{path} is a directory; --out names a file")
    if path.is_file() and any(each.exists() and path.samefile(each) for each in inputs):
        raise EmberlogError(f"{path} is one of the input files; --out would overwrite it")
    if not path.parent.is_dir():
        raise EmberlogError(f"{path}: the directory {path.parent} does not exist")
    if not os.access(path if path.exists() else path.parent, os.W_OK):
        raise EmberlogError(f"{path}: no permission to write it")


def write_verdicts(path: Path, decisions: Iterable[tuple[str, Decision]]) -> None:
    try:
        with path.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file:
            writer = csv.writer(file, lineterminator="\n")
            writer.writerow(["order_id", "status", "failed_checks", "reasons"])
            for id, decision in decisions:
                checks = "+".join(sorted(found.check for found in decision.failed_checks))
                writer.writerow([_as_text(id), decision.status, checks, _as_text(_reasons(decision))])
    except OSError as failure:
        raise EmberlogError(f"{path}: {failure.strerror}") from None


def _reasons(decision: Decision) -> str:
    findings = sorted((*decision.failed_checks, *decision.errors), key=lambda found: found.check)
    return "; ".join(f"{each.check}: {each.reason}" + (f" ({each.detail})" if each.detail else "") for each in findings)


def _as_text(cell: str) -> str:
    """A leading apostrophe keeps a spreadsheet from running the cell as a formula."""
    cell = cell.replace("\r\n", "\n").replace("\r", "\n")  # csv would leave a lone \r unquoted
    return cell if _NUMBER.fullmatch(cell) else _FORMULA.sub("'", cell)
