"""One record's way through an application: its copies, waits, answers, verdicts and status, and its keys' state."""

import re
import subprocess
import sys
import threading
from contextlib import suppress
from typing import Any

import msgspec
import pyarrow as pa
import pyarrow.compute as pc

from emberlog.console import review
from emberlog.console.applications import Application, find, offsets_read
from emberlog.console.backend import Backend, Name
from emberlog.console.payloads import Presenter
from emberlog.console.searching import KEPT_AT_EACH_END, Search
from emberlog.console.topic_reader import Filter, Offsets, Row
from emberlog_common.errors import EmberlogError
from emberlog_common.kafka.client.cluster import TopicPartition
from emberlog_connectors.framed.frames import frame_size
from emberlog_connectors.framed.headers import with_frames
from emberlog_pipelines.api.keys import POSITION, key_column, position_ids
from emberlog_pipelines.planning.plan import InputTopic
from emberlog_pipelines.schemas import DEAD_LETTER, STATUS, VERDICT
from emberlog_pipelines.stages.inputs import Decoders
from emberlog_pipelines.stages.waiting.formats import LoggedAnswer

_STATE_SECONDS = 120
_reading_state = threading.Lock()


def trace(backend: Backend, application: Name, id: Name) -> dict[str, Any]:
    """Spaces around an id don't count, unless they tell two records apart."""
    with backend.reader() as reader:
        app = find(reader, application)
        source, notes = app.require("source"), reader.topic_ranges(app.notes.topic)
        # The note is read first, so the searches see the letters of every record that it covers.
        read = offsets_read(reader, app, notes.get(app.notes, range(0))) or {}
        key = "journey", app.name, app.graph.started_ms, id.strip()
        searches = backend.remembered(key, lambda: _searches(backend, app, id.strip()))
        found = {topic: search.advance(reader) for topic, search in searches.items()}
        ids = {row["id"] for each in found.values() for row in each.rows}
        id = id if id in ids else min(ids, key=len, default=id.strip())
        letters, statuses, verdicts, answers, copies = (
            [row for row in each.rows if row["id"] == id] for each in found.values()
        )
        waits = review.waits_of(reader, app, id)
    status = next(reversed(backend.values(STATUS, statuses)), None)
    verdicts = backend.values(VERDICT, verdicts)
    checks = [each["check"] for each in (*verdicts, *(waits or ()))]
    record = _give_fates(source, copies, letters, read, judged_again=len(set(checks)) < len(checks))
    presenter = Presenter(backend)
    return {
        "application": app.summary(),
        "id": id,
        "record": presenter.records(source, [record])[0] if record else None,
        "problem": presenter.problem,
        "keys": _keys(backend, app, record) if record else {},
        "copies": [
            {name: copy[name] for name in ("partition", "offset", "timestamp", "fate", "why")} for copy in copies
        ],
        "clipped": any(len(each.rows) >= 2 * KEPT_AT_EACH_END for each in found.values()),
        "waits": waits,
        "answers": _answers(answers),
        "verdicts": list({each["check"]: each for each in verdicts}.values()),
        "status": status,
        "searching": {topic: each.share for topic, each in found.items() if each.share < 1},
    }


def read_state(backend: Backend, application: Name, check: Name, key: Name) -> dict[str, Any]:
    """Runs `emberlog state`, since only Spark can read a checkpoint, and the console should not keep a JVM."""
    with backend.reader() as reader:
        checkpoint = find(reader, application).graph.checkpoint
    if checkpoint is None:
        raise EmberlogError("the job has not said that its checkpoint is a folder: run `emberlog state` beside it")
    if not _reading_state.acquire(blocking=False):
        raise EmberlogError("another state is being read: try again in a few seconds")
    try:
        command = [sys.executable, "-P", "-m", "emberlog", "state", f"--checkpoint=/{checkpoint.lstrip('/')}", "--"]
        done = subprocess.run([*command, application, check, key], capture_output=True, timeout=_STATE_SECONDS)
    except (subprocess.TimeoutExpired, ValueError) as failure:
        raise EmberlogError(f"the state can't be read: {failure}") from None
    finally:
        _reading_state.release()
    if done.returncode:
        said = re.findall(r"^error: (.+)", done.stderr.decode(errors="replace"), re.MULTILINE)
        raise EmberlogError(said[-1] if said else f"`emberlog state` ended with {done.returncode}: run it to see why")
    return {"text": done.stdout.decode().strip()}


def _searches(backend: Backend, app: Application, id: str) -> dict[str, Search]:
    """Each row that they find has the column `id`."""
    source, field, pattern = app.require("source"), app.graph.id_field or POSITION, rf"^\s*{re.escape(id)}\s*$"

    def having(table: pa.Table, ids: pa.Array) -> pa.Table:
        table = table.append_column("id", ids).filter(pc.match_substring_regex(ids, pattern))
        return table.set_column(table.num_columns - 1, "id", table["id"].cast(pa.string()))

    def ids_of(table: pa.Table | pa.StructArray, values: pa.Array) -> pa.Array:
        if field == POSITION:
            return position_ids(*(pa.table(table)[name].combine_chunks() for name in ("partition", "offset")))
        return key_column(_decoded(backend, app, values), field)

    def keyed(table: pa.Table) -> pa.Table:
        return having(table, table["key"])

    def records(table: pa.Table) -> pa.Table:
        return having(table, ids_of(table, _framed_values(app, table)))

    def letters(table: pa.Table) -> pa.Table:
        decoded = backend.decode(DEAD_LETTER, table["value"].combine_chunks())
        is_ours = pc.equal(pc.struct_field(decoded, "topic"), source)
        table, decoded = table.filter(is_ours), decoded.filter(is_ours)
        return having(table.append_column("letter", decoded), ids_of(decoded, decoded.field("value")))

    filters: dict[str, Filter] = {app.require("dead_letters"): letters}
    filters |= dict.fromkeys((app.require("status"), app.require("verdicts"), app.own("answers")), keyed)
    searches = {topic: Search(topic, select) for topic, select in filters.items()}
    return searches | {source: Search(source, records, headers=True)}


def _decoded(backend: Backend, app: Application, values: pa.Array) -> pa.StructArray:
    """Makes its own decoder, since two requests may search at once, and a decoder serves one thread."""
    source = app.require("source")
    if app.graph.source_format is None:
        raise EmberlogError(f"{app.name} has not said how {source} is decoded")
    return Decoders.of([InputTopic(source, app.graph.source_format)], backend.connection).decode(source, values)[0]


def _framed_values(app: Application, table: pa.Table) -> pa.Array:
    values, headers = (table[name].combine_chunks() for name in ("value", "headers"))
    return (
        with_frames("value", values, headers)
        if app.graph.source_format and app.graph.source_format.frame_size
        else values
    )


def _give_fates(source: str, copies: list[Row], letters: list[Row], read: Offsets, judged_again: bool) -> Row | None:
    """Says what the job made of each record with the id. Returns the one that it judged last, or will judge first."""
    rejected = {(each["letter"]["partition"], each["letter"]["offset"]): each["letter"] for each in letters}
    judged: Row | None = None
    for copy in copies:
        copy["why"] = None
        if letter := rejected.get((copy["partition"], copy["offset"])):
            copy |= {"fate": "rejected", "why": {name: letter[name] for name in ("reason", "detail")}}
        elif copy["value"] is None:  # its position may be the id
            copy["fate"] = "tombstone"
        elif copy["offset"] >= read.get(TopicPartition(source, copy["partition"]), 0):
            copy["fate"] = "unread"
        elif judged and _body(copy) == _body(judged):
            copy["fate"] = "resent" if judged_again else "repeat"  # the log does not say which copy a verdict is for
        else:  # another body is let in only when the job has forgotten the id
            if judged:
                judged["fate"] = "earlier"
            judged, copy["fate"] = copy, "judged"
    return judged or next((copy for copy in copies if copy["fate"] == "unread"), None)


def _body(record: Row) -> bytes:
    value: bytes = record["value"]
    return value[frame_size(value) :]


def _keys(backend: Backend, app: Application, record: Row) -> dict[str, str | None]:
    """Returns the key under which each check with state keeps this record."""
    headers = pa.list_(pa.struct(dict.fromkeys(("name", "value"), pa.binary())))
    table = pa.Table.from_pylist([record], pa.schema({"value": pa.binary(), "headers": headers}))
    decoded = _decoded(backend, app, _framed_values(app, table))
    return {check.name: key_column(decoded, check.key)[0].as_py() for check in app.graph.checks if check.key}


def _answers(rows: list[Row]) -> list[dict[str, Any]]:
    answers = []
    for row in rows:
        with suppress(ValueError):  # the job makes a dead letter of it
            answer = LoggedAnswer.decode(row["value"] or b"")
            findings = [msgspec.structs.asdict(each) for each in answer.findings.values() if each]
            answers.append(
                {"kind": answer.kind, "by": answer.by, "why": answer.why, "timestamp": row["timestamp"]}
                | {"findings": [{name: each[name] for name in ("check", "result", "reason")} for each in findings]}
            )
    return answers
