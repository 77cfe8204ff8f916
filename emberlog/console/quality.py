"""The latest results of each Great Expectations suite."""

import json
from collections import Counter
from functools import partial
from importlib.resources import files
from typing import Any

import pyarrow as pa

from emberlog.console.applications import find_all
from emberlog.console.backend import Backend
from emberlog.console.payloads import indented
from emberlog.console.searching import Search
from emberlog.console.topic_reader import Row
from emberlog_pipelines.dead_letters.letters import topics_holding

BATCHES = 60

_Key = tuple[str, str, int]

# Read from its file, because the package beside it imports Great Expectations.
SCHEMA = json.loads(files("emberlog_pipelines").joinpath("quality/batch_results.avsc").read_text())


def list_suites(backend: Backend) -> dict[str, Any]:
    """A batch that stops its job publishes nothing, and row rules alone have no results: the Apps tell of those."""
    with backend.reader() as reader:
        found = {
            topic: backend.remembered(("quality", topic), partial(_search, backend, topic)).advance(reader)
            for topic in topics_holding(reader.cluster, SCHEMA["name"])
        }
        apps, problems = find_all(reader)
    by_check: dict[tuple[str | None, str], list[Row]] = {}
    for topic, results in found.items():
        for batch in backend.values(SCHEMA, results.rows):
            by_check.setdefault((topic, batch["check"]), []).append(batch)
    suites = {key: _suite(batches) for key, batches in by_check.items()}
    for app in apps:
        topics = [port.topic for port in app.graph.outputs if port.role == "quality"]
        for check in (check.name for check in app.graph.checks if check.kind == "expectations"):
            key = next(((topic, check) for topic in topics if (topic, check) in suites), (None, f"{app.name}/{check}"))
            has_stopped = all(part in f" {app.graph.failure}" for part in (f" {check}: ", "on_failure"))
            suites[key] = suites.get(key, {"check": check, "suite": check, "batches": [], "expectations": []}) | {
                "application": app.name,
                "stopped": {"failure": app.graph.failure, "timestamp": app.heard_ms} if has_stopped else None,
            }
    return {
        "suites": [suite | {"topic": topic} for (topic, _), suite in suites.items()],
        "searching": {topic: results.share for topic, results in found.items() if results.share < 1},
        "problems": problems,
    }


def _search(backend: Backend, topic: str) -> Search:
    def with_successes(table: pa.Table) -> pa.Table:
        batches = backend.decode(SCHEMA, table["value"].combine_chunks())
        results = batches.field("results")
        successes = pa.ListArray.from_arrays(results.offsets, results.values.field("success"))
        return table.append_column("successes", successes).filter(batches.is_valid())

    def latest(table: pa.Table) -> pa.Table:
        """Keeps each check's latest results, and each expectation's last failure however old it is."""
        seen, failed, kept = Counter[bytes](), set[tuple[bytes, int]](), []
        for key, successes in zip(*(table[name].to_pylist()[::-1] for name in ("key", "successes")), strict=True):
            seen[key] += 1
            failures = {(key, place) for place, success in enumerate(successes) if not success}
            kept.append(seen[key] <= BATCHES or not failures <= failed)
            failed |= failures
        return table.filter(kept[::-1])

    return Search(topic, with_successes, latest)


def _suite(batches: list[Row]) -> dict[str, Any]:
    """The batches are oldest first. The expectations are those of the newest."""
    outcomes = list(map(_by_expectation, batches))
    expectations = []
    for key, latest in outcomes[-1].items():
        failures = [(batch, some[key]) for batch, some in zip(batches, outcomes, strict=True) if _failed(some, key)]
        expectations.append(
            {name: latest[name] for name in ("expectation", "detail", "severity")}
            | {
                "history": [some[key]["success"] if key in some else None for some in outcomes[-BATCHES:]],
                "latest": _outcome(batches[-1], latest),
                "last_failure": _outcome(*failures[-1]) if failures else None,
            }
        )
    return {
        "check": batches[-1]["check"],
        "suite": batches[-1]["suite"],
        "batches": [
            {name: batch[name] for name in ("timestamp", "success", "records")} for batch in batches[-BATCHES:]
        ],
        "expectations": expectations,
    }


def _by_expectation(batch: Row) -> dict[_Key, Row]:
    """Two expectations may have one type and one description, so each also has its number among those."""
    seen, found = Counter[tuple[str, str]](), {}
    for result in batch["results"]:
        seen[name := (result["expectation"], result["detail"])] += 1
        found[*name, seen[name]] = result
    return found


def _failed(outcomes: dict[_Key, Row], key: _Key) -> bool:
    return key in outcomes and not outcomes[key]["success"]


def _outcome(batch: Row, result: Row) -> dict[str, Any]:
    return {
        "timestamp": batch["timestamp"],
        "success": result["success"],
        "observed": result["error"] or _observed(result["result"]),
        "result": indented(result["result"]) or result["result"],
    }


def _observed(text: str) -> str:
    try:
        result = dict(json.loads(text))
    except (ValueError, TypeError):
        return ""
    if "unexpected_count" in result and "element_count" in result:
        return f"{result['unexpected_count']} of {result['element_count']} unexpected"
    return json.dumps(result["observed_value"], ensure_ascii=False)[:200] if "observed_value" in result else ""
