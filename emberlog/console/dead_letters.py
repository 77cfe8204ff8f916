"""Dead letters, and sending them back as `emberlog dlq redrive` does."""

import threading
from collections import Counter
from itertools import islice
from typing import Annotated, Any

import pyarrow as pa
import pyarrow.compute as pc
from fastapi import Body, Query
from pydantic import Field

from emberlog.console.backend import Backend, Topic
from emberlog.console.paging import Page, newest, read_page
from emberlog.console.payloads import Presenter, plain
from emberlog.console.topic_reader import MissingError, ReadBudget, Row
from emberlog_common.errors import EmberlogError
from emberlog_common.kafka.client.cluster import Cluster
from emberlog_pipelines.dead_letters.letters import DeadLetterTopic, LetterFilter, dead_letter_topics
from emberlog_pipelines.dead_letters.redriving import Redrive
from emberlog_pipelines.schemas import DEAD_LETTER

PAGE, COUNTED, MOST_REDRIVEN = 100, 1000, 10_000

_Number = Annotated[int, Query(ge=0, lt=2**63)]
_LetterId = tuple[Annotated[int, Field(ge=0, lt=2**31)], Annotated[int, Field(ge=0, lt=2**63)]]
_LetterIds = Annotated[list[_LetterId], Body(embed=True, min_length=1, max_length=MOST_REDRIVEN)]

_LONGEST_DETAIL = 2000
_redriving = threading.Lock()


def list_topics(backend: Backend) -> dict[str, Any]:
    with backend.reader() as reader:
        topics = dead_letter_topics(reader.cluster)
    summaries = []
    for topic in topics:
        letters, page = _letters(backend, topic, COUNTED)
        waiting = Counter(letter["reason"] for letter in letters if not letter["redriven"])
        summaries.append(
            {
                "topic": topic,
                "waiting": waiting.total(),
                "redriven": len(letters) - waiting.total(),
                "reasons": dict(waiting.most_common(10)),
                "latest_ms": page.rows[0]["timestamp"] if page.rows else None,
                "has_more": page.older is not None,
            }
        )
    return {"topics": summaries, "counted": COUNTED}


def list_letters(
    backend: Backend, topic: Topic, reason: str | None = None, before: str | None = None
) -> dict[str, Any]:
    letters, page = _letters(backend, topic, PAGE, reason, before)
    return {"letters": letters, "older": page.older, "limited": page.limited}


def show_letter(backend: Backend, topic: Topic, partition: _Number, offset: _Number) -> dict[str, Any]:
    with backend.reader() as reader:
        ranges = {
            each: range(offset, offset + 1)
            for each, offsets in reader.topic_ranges(topic).items()
            if each.partition == partition and offset in offsets
        }
        rows = read_page(reader, ranges, dict.fromkeys(ranges, offset), 1, ReadBudget(), backwards=False).rows
        letters = backend.decode(DEAD_LETTER, [row["value"] for row in rows]).drop_null().to_pylist()
        if not letters:
            raise MissingError(f"{topic!r} has no letter {partition}:{offset}")
        return {"key": plain(letters[0]["key"]), "value": Presenter(backend).payloads([letters[0]["value"]])[0]}


def list_waiting(backend: Backend, topic: Topic, reason: str | None = None) -> dict[str, Any]:
    """A page redrives just these, so it sends no letter that it has not counted."""
    with backend.reader() as reader:
        waiting = DeadLetterTopic(reader.cluster, topic).waiting(LetterFilter(reasons=[reason] if reason else ()))
        letters = [(letter.id, letter.reason) for letter in islice(waiting, MOST_REDRIVEN)]
        return {
            "places": [place for place, _ in letters],
            "reasons": Counter(reason for _, reason in letters),
            "has_more": next(waiting, None) is not None,
        }


def redrive(backend: Backend, topic: Topic, places: _LetterIds) -> dict[str, Any]:
    if not _redriving.acquire(blocking=False):
        raise EmberlogError("another redrive is running: try again when it has ended")
    try:
        with Cluster(backend.admin().connection) as cluster:
            dead = DeadLetterTopic(cluster, topic)
            return {"sent": max(Redrive(dead).send(dead.waiting(LetterFilter(frozenset(places)))), default=0)}
    finally:
        _redriving.release()


def _letters(
    backend: Backend, topic: str, limit: int, reason: str | None = None, before: str | None = None
) -> tuple[list[Row], Page]:
    def keep(table: pa.Table) -> pa.Table:
        if not reason:
            return table
        reasons = pc.struct_field(backend.decode(DEAD_LETTER, table["value"].combine_chunks()), "reason")
        return table.filter(pc.equal(reasons, reason))

    with backend.reader() as reader:
        dead = DeadLetterTopic(reader.cluster, topic)
        page = newest(reader, reader.topic_ranges(topic), limit, before, keep)
        decoded = backend.decode(DEAD_LETTER, [row["value"] for row in page.rows]).to_pylist()
        found = {(row["partition"], row["offset"]): one for row, one in zip(page.rows, decoded, strict=True) if one}
        redriven = dead.redriven(among=set(found)) if found else set()
    letters = [
        {name: letter[name] for name in ("topic", "partition", "offset", "timestamp_ms", "reason")}
        | {"place": place, "redriven": place in redriven, "detail": letter["detail"][:_LONGEST_DETAIL]}
        for place, letter in found.items()
    ]
    return letters, page
