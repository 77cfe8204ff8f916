"""Keeps every output within its topic's limit on the size of a record, since a refused write would stop the job.

A record that is too large to be copied is not judged, and its dead letter only points to it. Such a letter has no key
and an empty value, and its detail starts with `POINTER_NOTE`. That wording is a stored format: `emberlog dlq` knows the
letter by it.
"""

import re

from msgspec.structs import replace

from emberlog_pipelines.api.verdicts import Finding
from emberlog_pipelines.planning.plan import LARGE_RECORDS
from emberlog_pipelines.stages.messages import DeadLetter
from emberlog_pipelines.stages.unfinished import UnfinishedRecord

# The most that a record's key and value may have together. The last MiB is for what a letter or an error adds to them.
MAX_COPIED_BYTES = int(LARGE_RECORDS["max.message.bytes"]) - 2**20
TOO_LARGE = "too_large", f"a record's key and value may have {MAX_COPIED_BYTES:,} bytes together"

# For all of a record's objections. As JSON a character takes up to 12 bytes, and a topic's usual limit is 1 MiB.
_MAX_CHARACTERS = 64_000

POINTER_NOTE = "[not copied: %d bytes] "
_POINTER = re.compile(re.escape(POINTER_NOTE).replace("%d", "([0-9]{1,18})"))


def record_size(key: bytes | None, value: bytes | None) -> int:
    return len(key or b"") + len(value or b"")


def fit_letter(letter: DeadLetter) -> DeadLetter:
    """Returns the letter itself, or one that points to its record if that is too large."""
    if (size := record_size(letter.key, letter.value)) <= MAX_COPIED_BYTES:
        return letter
    return replace(letter, key=None, value=b"", detail=POINTER_NOTE % size + letter.detail)


def fit_findings(findings: list[Finding]) -> list[Finding]:
    """Returns a record's findings for one output. If they are too long together, each objection gets an equal share."""
    objections = [each for each in findings if each.result != "PASS"]
    if sum(len(each.reason or "") + len(each.detail or "") for each in objections) <= _MAX_CHARACTERS:
        return findings
    share = _MAX_CHARACTERS // len(objections)
    return [each if each.result == "PASS" else _shortened(each, share) for each in findings]


def fit_stored(record: UnfinishedRecord) -> bytes:
    """Encodes a record for a topic. It gives up the events that it has collected only if they can't fit beside it."""
    record = replace(record, findings=fit_findings(record.findings))
    stored = record.encode()
    if len(stored) > MAX_COPIED_BYTES and record.case:
        return replace(record, case=replace(record.case, answers={})).encode()
    return stored


def _shortened(found: Finding, length: int) -> Finding:
    reason = found.reason and found.reason[:length]
    return replace(found, reason=reason, detail=found.detail and found.detail[: length - len(reason or "")])


def size_pointed_to(value: bytes | None, detail: str) -> int | None:
    """Returns the size of the record that a letter points to, or None if the letter holds its record."""
    note = None if value else _POINTER.match(detail)
    return int(note[1]) if note else None
