"""Runs a validation over its topic's history in this process, and compares with what was published. Writes nothing."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from emberlog_common.clock import wall_clock_ms
from emberlog_common.kafka.connection import Connection
from emberlog_connectors.source.progress import Offsets
from emberlog_connectors.source.tasks import OffsetRange
from emberlog_pipelines import schemas
from emberlog_pipelines.app import App
from emberlog_pipelines.planning.plan import Plan, framed_topics
from emberlog_pipelines.runtime.deciding import NoListingError, waiting_records
from emberlog_pipelines.runtime.history import History
from emberlog_pipelines.runtime.local import LocalRun
from emberlog_pipelines.runtime.preparing import plan_against
from emberlog_pipelines.runtime.snapshot import TopicSnapshot, avro_values
from emberlog_pipelines.stages.inputs import Decoders
from emberlog_pipelines.stages.messages import InputRecord, Round
from emberlog_pipelines.stages.outputs import RoundOutput
from emberlog_pipelines.stages.waiting.formats import Listing

Behind = tuple[tuple[str, int], ...]

_BATCH = 20_000
_LAST_ROUND = 2**62


class ExplainedStatus(NamedTuple):
    status: str
    reasons: tuple[str, ...] = ()  # as "check: reason"


class Comparison(NamedTuple):
    id: str
    before: ExplainedStatus | None  # None if nothing has been published for it
    after: ExplainedStatus


def backtest(app: App, show_progress: Callable[[int, int], None], skip: Sequence[str] = ()) -> Iterator[Comparison]:
    """Makes no call: an async check has the answers that were logged, and a record without one stays PENDING."""
    planned = plan_against(replace(app._declared().without(skip), max_error_rate=1), app._settings)
    planned = planned._replace(plan=replace(planned.plan, audits=()))
    plan, connection = planned.plan, app._settings.connection
    run = LocalRun(planned, Decoders.of(plan.inputs, connection), app.spark if planned.column_validators else None)
    published, pending = _published(app, plan.topics.into), dict[bytes | None, bytes | None]()
    with suppress(NoListingError):
        published |= {each.id: _pending(each) for each in waiting_records(app.name, connection)}
    latest: dict[str, Comparison] = {}  # of a table's changes, only each row's last has a status to compare with
    for output in _outputs(run, connection, show_progress):
        pending |= {each.key: each.value for each in output.ready if each.topic == plan.topics.waiting}
        for decision in output.decisions:
            if decision.status:
                reasons = sorted(f"{each.check}: {each.reason}" for each in decision.findings if each.objects)
                id = decision.record.id
                latest[id] = Comparison(id, published.get(id), ExplainedStatus(decision.status, tuple(reasons)))
                if not plan.source.format.envelope:
                    yield latest.pop(id)
        for deleted in (each.key for each in output.ready if each.topic == plan.topics.into and each.key):
            latest.pop(deleted.decode(), None)
    yield from latest.values()
    for listing in map(Listing.decode, filter(None, pending.values())):
        yield Comparison(listing.id, published.get(listing.id), _pending(listing))


def _outputs(run: LocalRun, connection: Connection, show_progress: Callable[[int, int], None]) -> Iterator[RoundOutput]:
    plan, now = run.plan, wall_clock_ms()
    topics = [*(source.topic for source in plan.inputs), plan.topics.answers]
    inputs = TopicSnapshot(connection, topics, framed_topics(plan.inputs))
    total = sum(end - inputs.starts[each] for each, end in inputs.ends.items())
    # A record that circles must be back before the next round, which may hold its answer.
    least = 0 if any(plan.requires.get(name) for name in plan.circling) else _BATCH
    done, shown, gathered = 0, 0, list[tuple[Round, list[InputRecord]]]()
    for number, (ranges, behind) in enumerate(_rounds(plan, inputs, connection)):
        gathered.append((Round(number, behind=behind), inputs.records(ranges)))
        done += sum(each.size for each in ranges)
        if done - shown >= least:
            yield from run.batch_and_circles(gathered)
            gathered, shown = [], done
            show_progress(done, total)
    yield from run.batch_and_circles([*gathered, (Round(_LAST_ROUND), [])])
    while tick := run.tick(now):
        yield from run.batch_and_circles([(Round(), tick)])
    show_progress(done, total)


def _rounds(plan: Plan, inputs: TopicSnapshot, connection: Connection) -> Iterator[tuple[list[OffsetRange], Behind]]:
    """Yields the job's own batches, then the rest in pieces. A feed or look-up that the job lacked comes first."""
    history, reached = History(connection, plan.topics.batches), dict(inputs.starts)
    last = history.last()
    known = {plan.source.topic, plan.topics.answers, *(last.progress.topic_ids if last else ())}
    topics = [*(each.topic for each in reversed(plan.inputs[1:])), plan.topics.answers, plan.source.topic]
    timed = plan.timed_topics

    def step(wanted: Offsets) -> list[OffsetRange]:
        ends = {each: min(max(wanted.get(each, 0), at), inputs.ends[each]) for each, at in reached.items()}
        ranges = inputs.between(reached, ends)
        reached.update(ends)
        return ranges

    def in_pieces(names: Iterable[str]) -> Iterator[tuple[list[OffsetRange], Behind]]:
        for topic in names:
            while ranges := step({each: at + _BATCH for each, at in reached.items() if each.topic == topic}):
                yield (
                    ranges,
                    tuple(each for each, at in reached.items() if each.topic in timed and at < inputs.ends[each]),
                )

    yield from in_pieces(topic for topic in topics if topic not in known)
    for _, note in history.notes(0, history.end()):
        yield step(note.progress.offsets), tuple(each for each in note.behind if each[0] in timed)
    yield from in_pieces(topics)


def _pending(listing: Listing) -> ExplainedStatus:
    return ExplainedStatus(
        "PENDING", tuple(sorted(f"{wait.check}: {wait.reason or wait.kind}" for wait in listing.waits))
    )


def _published(app: App, topic: str) -> dict[str, ExplainedStatus]:
    published, shared = {}, dict[ExplainedStatus, ExplainedStatus]()
    for status in avro_values(app._settings.connection, topic, schemas.STATUS):
        findings = (*status["failed_checks"], *status["errors"], *status["warnings"])
        result = ExplainedStatus(
            status["status"], tuple(sorted(f"{each['check']}: {each['reason']}" for each in findings))
        )
        published[status["id"]] = shared.setdefault(result, result)
    return published
