"""The latest results of each Great Expectations suite."""

import json
from importlib.resources import files
from typing import Any

from emberlog.console.backend import Backend
from emberlog.console.payloads import indented
from emberlog.console.topic_reader import Row, newest
from emberlog_pipelines.dead_letters.letters import topics_holding

BATCHES = 60

# Read from its file, because the package beside it imports Great Expectations.
SCHEMA = json.loads(files("emberlog_pipelines").joinpath("quality/batch_results.avsc").read_text())


def list_suites(backend: Backend) -> dict[str, Any]:
    suites: list[dict[str, Any]] = []
    with backend.reader() as reader:
        pages = {topic: newest(reader, topic, BATCHES) for topic in topics_holding(reader.cluster, SCHEMA["name"])}
    for topic, page in pages.items():
        by_check: dict[str, list[Row]] = {}
        decoded = backend.decode(SCHEMA, [row["value"] for row in page.rows]).to_pylist()
        for row, batch in zip(page.rows, decoded, strict=True):
            if batch:
                by_check.setdefault(batch["check"], []).insert(0, batch | {"timestamp": row["timestamp"]})
        suites += (_suite(topic, batches) | {"has_more": page.older is not None} for batches in by_check.values())
    return {"suites": suites}


def _suite(topic: str, batches: list[Row]) -> dict[str, Any]:
    """The batches are oldest first. The expectations are those of the newest."""
    outcomes = [{(each["expectation"], each["detail"]): each for each in batch["results"]} for batch in batches]
    expectations = []
    for key, latest in outcomes[-1].items():
        failures = [(batch, some[key]) for batch, some in zip(batches, outcomes, strict=True) if _failed(some, key)]
        expectations.append(
            {name: latest[name] for name in ("expectation", "detail", "severity")}
            | {
                "history": [some[key]["success"] if key in some else None for some in outcomes],
                "latest": _outcome(batches[-1], latest),
                "last_failure": _outcome(*failures[-1]) if failures else None,
            }
        )
    return {
        "topic": topic,
        "check": batches[-1]["check"],
        "suite": batches[-1]["suite"],
        "batches": [{name: batch[name] for name in ("timestamp", "success", "records")} for batch in batches],
        "expectations": expectations,
    }


def _failed(outcomes: dict[tuple[str, str], Row], key: tuple[str, str]) -> bool:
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
