"""Runs a validation over its topic's history in this process, and compares with what was published. Writes nothing."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import chain
from typing import NamedTuple

from emberlog_common.kafka.connection import Connection
from emberlog_connectors.source.tasks import OffsetRange
from emberlog_pipelines import schemas
from emberlog_pipelines.app import App
from emberlog_pipelines.planning.plan import Plan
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
    done, waiting = 0, list[InputRecord]()
    for number, ranges in enumerate(chain(_rounds(plan, inputs, connection), [None])):
        waiting += inputs.records(Round(number), ranges or [])
        done += sum(each.size for each in ranges or [])
        if ranges is None or len(waiting) >= _BATCH:
            for output in run.batch(waiting):
                for decision in output.decisions:
                    reasons = (f"{each.check}: {each.reason}" for each in decision.findings if each.result != "PASS")
                    id = decision.record.id
                    yield Comparison(id, published.get(id), ExplainedStatus(decision.status, tuple(sorted(reasons))))
            waiting = []
            show_progress(done, total)


def _rounds(plan: Plan, inputs: TopicSnapshot, connection: Connection) -> Iterator[list[OffsetRange]]:
    """Yields the job's own batches, then the rest. A feed or look-up that the job lacked comes whole, and first."""
    history, reached = History(connection, plan.topics.batches), dict(inputs.starts)
    last, source = history.last(), plan.source.topic
    known = {source, *(last.progress.topic_ids if last else ())}
    new = {each: end for each, end in inputs.ends.items() if each.topic not in known}
    cuts = chain([new], (note.progress.offsets for _, note in history.notes(0, history.end())))
    for cut in chain(cuts, [{each: end for each, end in inputs.ends.items() if each.topic != source}]):
        ends = {each: min(max(cut.get(each, 0), at), inputs.ends[each]) for each, at in reached.items()}
        yield inputs.between(reached, ends)
        reached = ends
    while reached != inputs.ends:
        ends = {each: min(at + _BATCH, inputs.ends[each]) for each, at in reached.items()}
        yield inputs.between(reached, ends)
        reached = ends


def _published(app: App, topic: str) -> dict[str, ExplainedStatus]:
    published, shared = {}, dict[ExplainedStatus, ExplainedStatus]()
    for status in avro_values(app._settings.connection, topic, schemas.STATUS):
        findings = (*status["failed_checks"], *status["errors"], *status["warnings"])
        result = ExplainedStatus(
            status["status"], tuple(sorted(f"{each['check']}: {each['reason']}" for each in findings))
        )
        published[status["id"]] = shared.setdefault(result, result)
    return published
