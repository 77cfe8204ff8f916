"""What an App says about itself in `_emberlog.<app>.description`: its graph, and that it is still running.

Only the console reads it, so a job that can't write it warns and goes on.
"""

import dataclasses
import logging
import socket
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Literal

import msgspec
from msgspec.structs import replace

from emberlog_common.clock import wall_clock_ms
from emberlog_common.errors import EmberlogError
from emberlog_common.kafka.client import writing
from emberlog_common.kafka.client.cluster import Cluster
from emberlog_common.kafka.connection import Connection
from emberlog_common.kafka.topics import ensure_topics
from emberlog_connectors.formats import Format
from emberlog_pipelines.api import validators
from emberlog_pipelines.api.keys import key_name
from emberlog_pipelines.api.verdicts import storable
from emberlog_pipelines.contracts.validator import Contract
from emberlog_pipelines.planning.plan import SMALL_TABLE, Plan, own_topic
from emberlog_pipelines.planning.validation import Validation

FORMAT_VERSION = 1
PURPOSE = "description"
HEARTBEAT_SECONDS = 10

_TIMEOUT = 3.0
_LONGEST_FAILURE = 2000
_KINDS = {
    validators.ColumnValidator: "column",
    validators.FrameValidator: "frame",
    validators.KeyedValidator: "keyed",
    validators.ReservingValidator: "reserving",
    validators.AwaitingValidator: "awaiting",
    validators.Validator: "record",
    Contract: "record",
}
_log = logging.getLogger("emberlog.description")

Role = Literal[
    "source", "feed", "lookup", "status", "verdicts", "dead_letters", "passed", "failed", "reports", "quality", "output"
]


class TopicNode(msgspec.Struct, frozen=True):
    topic: str
    role: Role


class CheckNode(msgspec.Struct):
    name: str
    kind: str
    severity: str
    key: str | None
    needs: tuple[str, ...]  # feeds and look-ups


class Description(msgspec.Struct):
    inputs: list[TopicNode]
    outputs: list[TopicNode]
    checks: list[CheckNode] = []
    id_field: str | None = None
    source_format: Format | None = None
    # The topics of `App.read`, `table` and `write`, which no validator sees.
    stream_inputs: list[str] = []
    stream_outputs: list[TopicNode] = []
    host: str = ""
    started_ms: int = 0
    state: Literal["running", "stopped", "failed"] = "running"
    failure: str | None = None
    checkpoint: str | None = None  # only a folder, since a URL may hold a secret
    version: int = FORMAT_VERSION


def describe(validation: Validation | None, plan: Plan | None, stream_queries: Iterable[str]) -> Description:
    description = _of_validation(validation, plan) if validation and plan else Description([], [])
    for kind, _, topic in (name.partition("/") for name in stream_queries):
        if kind == "writes":
            description.stream_outputs.append(TopicNode(topic, "output"))
        else:
            description.stream_inputs.append(topic)
            description.stream_outputs.append(TopicNode(f"{topic}-dead-letters", "dead_letters"))
    return description


@contextmanager
def announced(app: str, connection: Connection, description: Description) -> Iterator[None]:
    """Publishes the description at each heartbeat while the block runs, and once more with how it ended."""
    description = replace(description, host=socket.gethostname(), started_ms=wall_clock_ms())
    topic, done = own_topic(app, PURPOSE), threading.Event()

    def beat() -> None:
        created = warned = False
        while True:
            is_last = done.is_set()
            try:
                if not created:
                    ensure_topics(connection, {topic: SMALL_TABLE}, partitions=1)
                    created = True
                _publish(connection, topic, description)
            except EmberlogError as failure:
                if not warned:
                    _log.warning("the console may show %s as silent: %s", app, failure)
                created, warned = False, True  # the topic may have been deleted
            if is_last:
                return
            done.wait(HEARTBEAT_SECONDS)

    heart = threading.Thread(target=beat, name="emberlog-description", daemon=True)
    heart.start()
    try:
        yield
        description.state = "stopped"
    except BaseException as ending:
        description.state = "failed" if isinstance(ending, Exception) else "stopped"
        if isinstance(ending, EmberlogError):  # any other exception's text may hold anything
            description.failure = storable(str(ending)[:_LONGEST_FAILURE])
        raise
    finally:
        done.set()
        heart.join(2 * _TIMEOUT)


def _publish(connection: Connection, topic: str, description: Description) -> None:
    with Cluster(dataclasses.replace(connection, request_timeout=_TIMEOUT, patience=_TIMEOUT)) as cluster:
        writing.append(cluster, topic, [(PURPOSE.encode(), msgspec.json.encode(description))])


def _of_validation(validation: Validation, plan: Plan) -> Description:
    topics = plan.topics
    inputs = [
        TopicNode(plan.source.topic, "source"),
        *(TopicNode(each.topic, "feed") for each in (*plan.feeds, *plan.awaited)),
        *(TopicNode(each.topic, "lookup") for each in plan.lookups),
    ]
    outputs = [
        TopicNode(topics.into, "status"),
        TopicNode(topics.verdicts, "verdicts"),
        *([TopicNode(topics.passed, "passed")] if topics.passed else []),
        *([TopicNode(topics.failed, "failed")] if topics.failed else []),
        *(TopicNode(each.ask, "output") for each in plan.awaiting if each.ask),
        TopicNode(topics.dead_letters, "dead_letters"),
        *(TopicNode(each.feed.reports_topic, "reports") for each in plan.reserving if each.feed),
        *(TopicNode(plan.topic_of(each), "quality") for each in plan.audits),
    ]
    checks = [_node(each, plan) for each in validation.validators]
    return Description(inputs, list(dict.fromkeys(outputs)), checks, validation.id, plan.source.format)


def _node(check: validators.Check, plan: Plan) -> CheckNode:
    kind = next((word for base, word in _KINDS.items() if isinstance(check, base)), "expectations")
    key = key_name(check.key) if isinstance(check, validators.KeyedValidator | validators.ReservingValidator) else None
    return CheckNode(
        check.name, "async" if check.name in plan.calls else kind, check.severity, key, plan.needs[check.name]
    )
