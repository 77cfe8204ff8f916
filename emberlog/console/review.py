"""The records that wait, and a person's decisions about them."""

from contextlib import suppress
from typing import Annotated, Any, Literal

import msgspec
import pyarrow as pa
import pyarrow.compute as pc
from fastapi import Body, Request

from emberlog.console.applications import Application, find
from emberlog.console.backend import Backend, Name
from emberlog.console.paging import newest
from emberlog.console.topic_reader import MIB, ReadBudget, TopicReader
from emberlog_common.errors import EmberlogError
from emberlog_pipelines.api.verdicts import Verdict
from emberlog_pipelines.runtime import deciding
from emberlog_pipelines.stages.waiting.formats import Listing, LoggedAnswer

SHOWN, MOST_BYTES = 200, 256 * MIB
NO_LOGIN = "anonymous"

_Text = Annotated[str, Body(min_length=1, max_length=1000, pattern=r"\S")]
_KINDS = ("decision", "event", "call")


def queue(
    backend: Backend, application: Name, kind: Literal["decision", "event", "call"] = "decision"
) -> dict[str, Any]:
    """Lists the oldest that wait for this kind of answer. A decision shows before the job has taken it."""
    with backend.reader() as reader:
        app = find(reader, application)
        values = _listings(reader, app)
        if values is None:
            raise EmberlogError(f"the list of {app.name}'s waiting records is too long to read: use `emberlog waiting`")
        by_kind = {each: _containing(values, "kind", each) for each in _KINDS}
        listings = sorted(_decoded(by_kind[kind]), key=lambda each: (each.origin.timestamp, each.origin))[:SHOWN]
        ids = pa.array([each.id.encode() for each in listings], pa.binary())
        since = min((wait.since for each in listings for wait in each.waits), default=None)
        answers = {} if since is None else reader.since(reader.topic_ranges(app.own("answers")), since)
        page = newest(reader, answers, 10 * SHOWN, keep=lambda table: table.filter(pc.is_in(table["key"], ids)))
    deciders: dict[tuple[object, str], str] = {}
    for row in page.rows:
        with suppress(ValueError):
            answer = LoggedAnswer.decode(row["value"] or b"")
            deciders |= {(answer.origin, check): answer.by for check in answer.findings if answer.by}
    records = [
        {
            "id": each.id,
            "waits": [
                msgspec.to_builtins(wait) | {"decided_by": deciders.get((each.origin, wait.check))}
                for wait in each.waits
            ],
        }
        for each in listings
    ]
    return {"state": app.state, "counts": {each: len(some) for each, some in by_kind.items()}, "records": records}


def waits_of(reader: TopicReader, app: Application, id: str) -> list[dict[str, Any]] | None:
    """Returns None if it can't tell."""
    if (values := _listings(reader, app)) is None:
        return None
    return [msgspec.to_builtins(wait) for each in _decoded(_containing(values, "id", id)) for wait in each.waits]


def decide(
    backend: Backend,
    request: Request,
    application: Name,
    id: _Text,
    why: _Text,
    result: Annotated[Literal["PASS", "FAIL"], Body()],
) -> dict[str, Any]:
    by = request.scope["user"] or NO_LOGIN
    checks = deciding.decide(application, backend.admin().connection, id, Verdict(result, "decided"), by, why, None)
    return {"by": by, "checks": checks}


def _listings(reader: TopicReader, app: Application) -> pa.ChunkedArray | None:
    """Returns each key's latest value, or None if the topic is beyond the limit."""
    budget, tables = ReadBudget(MOST_BYTES), []
    for partition, offsets in reader.topic_ranges(app.own("waiting")).items():
        reached = offsets.start
        for table, offset in reader.forwards(partition, offsets, budget):
            tables.append(table)
            reached = offset
        if reached < offsets.stop:
            return None
    if not tables:
        return pa.chunked_array([], pa.binary())
    whole = pa.concat_tables(tables)
    latest = whole.group_by("key", use_threads=False).aggregate([("offset", "max")])["offset_max"]
    return whole.filter(pc.is_in(whole["offset"], latest))["value"].drop_null()


def _containing(values: pa.ChunkedArray, name: str, text: str) -> pa.ChunkedArray:
    """No other text can pass for this JSON member, since its quotes would be escaped."""
    return values.filter(pc.match_substring(values, msgspec.json.encode({name: text})[1:-1].decode()))


def _decoded(values: pa.ChunkedArray) -> list[Listing]:
    try:
        return list(map(Listing.decode, values.to_pylist()))
    except ValueError as odd:
        raise EmberlogError(f"the list of waiting records holds something else: {odd}") from None
