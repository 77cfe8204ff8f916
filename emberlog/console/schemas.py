"""The registry's subjects, and what changed between two versions."""

import difflib
from collections import Counter
from contextlib import suppress
from typing import Annotated, Any

from fastapi import Query

from emberlog.console.backend import Backend, Name
from emberlog.console.payloads import indented
from emberlog_registry.client import NotFoundError, RegisteredSchema
from emberlog_registry.comparing import attached_lines

DETAILED = 300  # subjects whose latest version is looked up for the list
MOST_CHANGED_LINES, MOST_COMPARED_LINES = 3000, 50_000  # comparing takes time by their product

_Version = Annotated[int | None, Query(ge=1, lt=2**31)]


def list_subjects(backend: Backend) -> dict[str, Any]:
    with backend.registry() as registry:
        subjects: list[dict[str, Any]] = [{"name": name} for name in sorted(registry.subjects())]
        for subject in subjects[:DETAILED]:
            with suppress(NotFoundError):  # deleted meanwhile
                subject |= _identity(registry.latest(subject["name"]))
    return {"subjects": subjects, "detailed": DETAILED}


def show_subject(backend: Backend, name: Name, version: _Version = None, against: _Version = None) -> dict[str, Any]:
    with backend.registry() as registry:
        versions, shown = registry.versions(name), registry.version(name, version or "latest")
        lines = _lines(shown)
        changes = None if against is None else compare(_lines(registry.version(name, against)), lines)
        compatibility = registry.compatibility(name)
    return _identity(shown) | {
        "versions": versions,
        "compatibility": compatibility,
        "text": "\n".join(lines),
        "diff": changes,
    }


def compare(old: list[str], new: list[str]) -> dict[str, Any]:
    """Gives each line as (mark, old number, new number, text). A comma that a new neighbour added is no change."""
    before, after = ([line.removesuffix(",") for line in lines] for lines in (old, new))
    shortest = min(len(old), len(new))
    head = next((at for at in range(shortest) if before[at] != after[at]), shortest)
    tail = next((at for at in range(shortest - head) if before[-1 - at] != after[-1 - at]), shortest - head)
    before, after = before[head : len(old) - tail], after[head : len(new) - tail]
    changed = (Counter(before) - Counter(after)).total() + (Counter(after) - Counter(before)).total()
    is_coarse = changed > MOST_CHANGED_LINES or max(len(before), len(after)) > MOST_COMPARED_LINES
    matches = [] if is_coarse else difflib.SequenceMatcher(None, before, after).get_matching_blocks()
    blocks = [(0, 0, head), *((a + head, b + head, size) for a, b, size in matches if size)]
    lines: list[tuple[str, int | None, int | None, str]] = []
    old_at = new_at = 0
    for old_start, new_start, size in (*blocks, (len(old) - tail, len(new) - tail, tail)):
        lines += (("-", at + 1, None, old[at]) for at in range(old_at, old_start))
        lines += (("+", None, at + 1, new[at]) for at in range(new_at, new_start))
        lines += ((" ", old_start + at + 1, new_start + at + 1, new[new_start + at]) for at in range(size))
        old_at, new_at = old_start + size, new_start + size
    return {"lines": lines, "coarse": is_coarse}


def _identity(schema: RegisteredSchema) -> dict[str, Any]:
    return {"name": schema.subject, "version": schema.version, "id": schema.id, "type": schema.schema_type}


def _lines(schema: RegisteredSchema) -> list[str]:
    return (indented(schema.text) or schema.text).split("\n") + attached_lines(schema)
