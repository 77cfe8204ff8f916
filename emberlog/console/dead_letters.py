"""Dead letters, and sending them back as `emberlog dlq redrive` does."""

import threading
from collections import Counter
from itertools import islice
from typing import Any

from emberlog.cli.letters import Mailbox, Place, Selection, dead_letter_topics
from emberlog.cli.redriving import Redrive
from emberlog.console.log import Budget, MissingError
from emberlog.console.paging import Page, Row, newest, read_page
from emberlog.console.payloads import Presenter, plain
from emberlog.console.sources import Sources
from emberlog_common.errors import EmberlogError
from emberlog_pipelines.schemas import DEAD_LETTER

PAGE, COUNTED, MOST_REDRIVEN = 100, 1000, 10_000

_LONGEST_DETAIL = 2000
_redriving = threading.Lock()


def list_mailboxes(sources: Sources) -> dict[str, Any]:
    mailboxes = []
    for topic in dead_letter_topics(sources.admin()):
        letters, page = _letters(sources, topic, COUNTED, None)
        waiting = Counter(letter["reason"] for letter in letters if not letter["redriven"])
        mailboxes.append(
            {
                "topic": topic,
                "waiting": waiting.total(),
                "redriven": len(letters) - waiting.total(),
                "reasons": dict(waiting.most_common(10)),
                "latest_ms": page.rows[0]["timestamp"] if page.rows else None,
                "has_more": page.older is not None,
            }
        )
    return {"mailboxes": mailboxes, "counted": COUNTED}


def list_letters(sources: Sources, topic: str, before: str | None) -> dict[str, Any]:
    letters, page = _letters(sources, topic, PAGE, before)
    return {"letters": letters, "older": page.older, "limited": page.limited}


def show_letter(sources: Sources, topic: str, place: Place) -> dict[str, Any]:
    with sources.log() as log:
        ranges = {
            each: range(place[1], place[1] + 1)
            for each, offsets in log.topic_ranges(topic).items()
            if each.partition == place[0] and place[1] in offsets
        }
        rows = read_page(log, ranges, dict.fromkeys(ranges, place[1]), 1, Budget(), backwards=False).rows
        letters = sources.decode(DEAD_LETTER, [row["value"] for row in rows]).drop_null().to_pylist()
        if not letters:
            raise MissingError("{!r} has no letter {}:{}".format(topic, *place))
        return {"key": plain(letters[0]["key"]), "value": Presenter(sources).payloads([letters[0]["value"]])[0]}


def redrive(sources: Sources, topic: str, places: list[Place] | None) -> dict[str, Any]:
    """Without `places`, every waiting letter, up to MOST_REDRIVEN."""
    if not _redriving.acquire(blocking=False):
        raise EmberlogError("another redrive is running: try again when it has ended")
    try:
        admin = sources.admin()
        mailbox = Mailbox(admin, topic)
        selected = mailbox.letters(Selection(frozenset(places or ()), (), None, "", None, None))
        waiting = (letter for letter in selected if not letter.redriven)
        sent = max(Redrive(admin, mailbox).send(islice(waiting, MOST_REDRIVEN)), default=0)
        return {"sent": sent, "has_more": next(waiting, None) is not None}
    finally:
        _redriving.release()


def _letters(sources: Sources, topic: str, limit: int, before: str | None) -> tuple[list[Row], Page]:
    mailbox = Mailbox(sources.admin(), topic)
    with sources.log() as log:
        page = newest(log, topic, limit, before)
        decoded = sources.decode(DEAD_LETTER, [row["value"] for row in page.rows]).to_pylist()
    found = {(row["partition"], row["offset"]): one for row, one in zip(page.rows, decoded, strict=True) if one}
    redriven = mailbox.redriven(among=set(found)) if found else set()
    letters = [
        {name: letter[name] for name in ("topic", "partition", "offset", "timestamp_ms", "reason")}
        | {"place": place, "redriven": place in redriven, "detail": letter["detail"][:_LONGEST_DETAIL]}
        for place, letter in found.items()
    ]
    return letters, page
