"""Runs a validation over its topic's history in this process, and compares with what was published. Writes nothing."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from itertools import chain
from typing import NamedTuple

from emberlog_common.kafka.connection import Connection
from emberlog_connectors.source.progress import Offsets
from emberlog_connectors.source.tasks import OffsetRange
from emberlog_pipelines import schemas
from emberlog_pipelines.app import App
from emberlog_pipelines.planning.plan import InputTopic, Plan
from emberlog_pipelines.runtime.history import History
from emberlog_pipelines.runtime.local import LocalRun
from emberlog_pipelines.runtime.preparing import plan_against
from emberlog_pipelines.runtime.snapshot import TopicSnapshot, avro_values
from emberlog_pipelines.stages.inputs import Decoders
from emberlog_pipelines.stages.messages import InputRecord, Round

_BATCH = 20_000


class ExplainedStatus(NamedTuple):
    status: str
    reasons: tuple[str, ...] = ()  # as "check: reason"


class Comparison(NamedTuple):
    id: str
    before: ExplainedStatus | None  # None if nothing has been published for it
    after: ExplainedStatus


def backtest(app: App, show_progress: Callable[[int, int], None]) -> Iterator[Comparison]:
    planned = plan_against(replace(app._declared(), max_error_rate=1), app._settings)
    planned = planned._replace(plan=replace(planned.plan, audits=()))
    plan, connection = planned.plan, app._settings.connection
    run = LocalRun(
        planned, Decoders.of(plan.inputs, app._settings.connection), app.spark if planned.column_validators else None
    )
    published = _published(app, plan.topics.into)
    inputs = TopicSnapshot(connection, [source.topic for source in plan.inputs])
    total = sum(end - inputs.starts[each] for each, end in inputs.ends.items())
    done, shown, waiting = 0, 0, list[tuple[Round, list[InputRecord]]]()
    for number, ranges in enumerate(chain(_rounds(plan, inputs, connection), [None])):
        waiting.append((Round(number), inputs.records(ranges or [])))
        done += sum(each.size for each in ranges or [])
        if ranges is None or done - shown >= _BATCH:
            for output in run.batch(waiting):
                for decision in output.decisions:
                    reasons = (f"{each.check}: {each.reason}" for each in decision.findings if each.result != "PASS")
                    id = decision.record.id
                    yield Comparison(id, published.get(id), ExplainedStatus(decision.status, tuple(sorted(reasons))))
            waiting, shown = [], done
            show_progress(done, total)


def _rounds(plan: Plan, inputs: TopicSnapshot, connection: Connection) -> Iterator[list[OffsetRange]]:
    """Yields the job's own batches, then the rest in pieces. A feed or look-up that the job lacked comes first."""
    history, reached = History(connection, plan.topics.batches), dict(inputs.starts)
    last = history.last()
    known = {plan.source.topic, *(last.progress.topic_ids if last else ())}

    def step(wanted: Offsets) -> list[OffsetRange]:
        ends = {each: min(max(wanted.get(each, 0), at), inputs.ends[each]) for each, at in reached.items()}
        ranges = inputs.between(reached, ends)
        reached.update(ends)
        return ranges

    def in_pieces(sources: Iterable[InputTopic]) -> Iterator[list[OffsetRange]]:
        for source in sources:
            while ranges := step({each: at + _BATCH for each, at in reached.items() if each.topic == source.topic}):
                yield ranges

    yield from in_pieces(each for each in reversed(plan.inputs) if each.topic not in known)
    yield from (step(note.progress.offsets) for _, note in history.notes(0, history.end()))
    yield from in_pieces(reversed(plan.inputs))


def _published(app: App, topic: str) -> dict[str, ExplainedStatus]:
    published, shared = {}, dict[ExplainedStatus, ExplainedStatus]()
    for status in avro_values(app._settings.connection, topic, schemas.STATUS):
        findings = (*status["failed_checks"], *status["errors"], *status["warnings"])
        result = ExplainedStatus(
            status["status"], tuple(sorted(f"{each['check']}: {each['reason']}" for each in findings))
        )
        published[status["id"]] = shared.setdefault(result, result)
    return published
