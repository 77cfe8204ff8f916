"""The records behind an application's figures, what its shadow checks would change, and the retry of its errors."""

from collections import Counter
from itertools import filterfalse
from typing import Annotated, Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from fastapi import Query

from emberlog.console.applications import find
from emberlog.console.backend import Backend, Name
from emberlog.console.paging import newest
from emberlog.console.status_counts import FINDINGS, KEPT_MS, LONGEST_REASON, tally
from emberlog.console.topic_reader import MIB, ReadBudget, TopicReader
from emberlog_common.clock import wall_clock_ms
from emberlog_pipelines.dead_letters import retry
from emberlog_pipelines.schemas import STATUS, VERDICT

PAGE, MOST_OBJECTIONS, SHADOW_SECONDS = 25, 100_000, 3

_EXAMPLES = 100
_Time = Annotated[int, Query(ge=0, lt=2**63)]


def list_statuses(
    backend: Backend,
    application: Name,
    status: Literal["VALIDATED", "FAILED", "ERROR"] | None = None,
    result: Literal["FAIL", "ERROR", "WARN"] | None = None,
    check: str | None = None,
    reason: str | None = None,
    since: _Time = 0,
    before: str | None = None,
) -> dict[str, Any]:
    """With `result`, keeps the records that have such a finding, and `check` and `reason` narrow that."""

    def keep(table: pa.Table) -> pa.Table:
        statuses = backend.decode(STATUS, table["value"].combine_chunks())
        names = pc.struct_field(statuses, "status")
        is_kept = _mask(pc.equal(names, status) if status else statuses.is_valid())
        if result:
            lists = pc.struct_field(statuses, FINDINGS[result])
            findings, fits = lists.flatten(), np.ones(len(lists.flatten()), bool)
            if check is not None:
                fits &= _mask(pc.equal(findings.field("check"), check))
            if reason is not None:
                fits &= _mask(pc.equal(pc.utf8_slice_codeunits(findings.field("reason"), 0, LONGEST_REASON), reason))
            is_kept &= np.isin(np.arange(len(table)), pc.list_parent_indices(lists).to_numpy()[fits])
        for at in np.flatnonzero(is_kept & _mask(pc.equal(names, "ERROR"))):
            is_kept[at] = (table["partition"][at].as_py(), table["offset"][at].as_py()) not in replaced
        return table.filter(is_kept)

    with backend.reader() as reader:
        topic, now = find(reader, application).require("status"), wall_clock_ms()
        ranges = reader.since(reader.topic_ranges(topic), since)
        _, counted_since, replaced = tally(backend, reader, topic, now, now)
        page = newest(reader, ranges, PAGE, before, keep)
    rows, known_since = backend.values(STATUS, page.rows), max(counted_since, now - KEPT_MS)
    unsure = any(each["status"] == "ERROR" and each["timestamp"] < known_since for each in rows)
    return {"statuses": rows, "older": page.older, "limited": page.limited, "unsure": unsure}


def retry_errors(backend: Backend, application: Name, dry_run: bool = False) -> dict[str, Any]:
    counts = retry.retry(application, backend.admin().connection, dry_run=dry_run)
    return {"errors": [{"check": check, "reason": reason, "total": total} for (check, reason), total in counts.items()]}


def count_errors(backend: Backend, application: Name) -> dict[str, Any]:
    return retry_errors(backend, application, dry_run=True)


def shadows(backend: Backend, application: Name, minutes: Annotated[int, Query(ge=5, le=1440)] = 5) -> dict[str, Any]:
    """Statuses don't name shadow checks, so this joins the newest verdicts to them."""
    with backend.reader() as reader:
        app = find(reader, application)
        names = [check.name for check in app.graph.checks if check.severity == "shadow"]
        ranges = reader.since(reader.topic_ranges(app.require("verdicts")), wall_clock_ms() - minutes * 60_000)
        judged, objections, budget = Counter[str](), list[dict[str, Any]](), ReadBudget(1024 * MIB, SHADOW_SECONDS)
        for _, table, _ in reader.windows_in_turn(ranges, budget, backwards=True):
            verdicts = backend.decode(VERDICT, table["value"].combine_chunks()).drop_null()
            verdicts = verdicts.filter(pc.is_in(verdicts.field("check"), pa.array(names, pa.string())))
            judged.update(
                {each["values"]: each["counts"] for each in pc.value_counts(verdicts.field("check")).to_pylist()}
            )
            objections += verdicts.filter(pc.not_equal(verdicts.field("result"), "PASS")).to_pylist()[::-1]
            if len(objections) >= MOST_OBJECTIONS:
                break
        is_partial = budget.is_spent or len(objections) >= MOST_OBJECTIONS
        statuses = _statuses_of(backend, reader, app.require("status"), {each["id"] for each in objections})
    checks = []
    for name in names:
        own = [each | {"status": statuses.get(each["id"])} for each in objections if each["check"] == name]
        changed = list(filter(_would_change, own))
        examples = changed[:_EXAMPLES] + list(filterfalse(_would_change, own))[:_EXAMPLES]
        checks.append(
            {"check": name, "judged": judged[name], "objected": len(own), "changed": len(changed)}
            | {"unknown": sum(each["status"] is None for each in own), "examples": examples}
        )
    return {"checks": checks, "topic": app.require("verdicts"), "limited": is_partial}


def _would_change(objection: dict[str, Any]) -> bool:
    return bool(objection["status"] == "VALIDATED" and objection["result"] != "WARN")


def _statuses_of(backend: Backend, reader: TopicReader, topic: str, ids: set[str]) -> dict[str, str]:
    found: dict[str, str] = {}
    keys = pa.array([id.encode() for id in ids], pa.binary())
    ranges = reader.topic_ranges(topic) if ids else {}
    for _, table, _ in reader.windows_in_turn(ranges, ReadBudget(1024 * MIB, SHADOW_SECONDS), backwards=True):
        rows = table.filter(pc.is_in(table["key"], keys)).to_pylist()
        found = {each["id"]: each["status"] for each in backend.values(STATUS, rows)} | found
        if len(found) == len(ids):
            break
    return found


def _mask(condition: pa.BooleanArray) -> Any:
    return condition.fill_null(False).to_numpy(zero_copy_only=False)
