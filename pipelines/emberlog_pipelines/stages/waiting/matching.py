"""The admit stage's share of waiting: it finds the record of each event, and keeps the events that came too early."""

from collections.abc import Iterable, Iterator
from datetime import timedelta

import msgspec
from msgspec.structs import replace

from emberlog_pipelines.api.validators import AwaitingValidator
from emberlog_pipelines.api.verdicts import milliseconds
from emberlog_pipelines.planning.plan import Plan
from emberlog_pipelines.planning.shape import hash_of
from emberlog_pipelines.stages.case import Answer
from emberlog_pipelines.stages.messages import AdmittedRecord, InputRecord, Parcel
from emberlog_pipelines.stages.waiting.formats import LoggedAnswer
from emberlog_pipelines.stages.workspace import Workspace
from emberlog_pipelines.state.clock import PartitionTime, RecordPosition, Timed
from emberlog_pipelines.state.store import early_map, route_map

_MOST_EARLY_EVENTS = 100  # for one id
# A wait that starts after another, such as a hold, may start this much later and still find its event.
_LATEST_START = timedelta(days=30)
# Early events expire by the time of a partition that does not exist, which is never ahead of the unread records.
_UNREAD = -1

_ROUTE = msgspec.msgpack.Decoder(tuple[int, RecordPosition])
_EARLY = msgspec.msgpack.Decoder(list[tuple[RecordPosition, bytes]])


def route_of(record: AdmittedRecord, plan: Plan) -> int:
    """Returns the hash of the key that chooses the record's bucket in the last operator."""
    key = record.pool if plan.reserving else record.lane_keys[0] if len(record.lane_keys) == 1 else None
    return hash_of(record.id if key is None else key)


def answers_in(incoming: InputRecord) -> list[Answer]:
    """Raises ValueError if the record is no answer."""
    logged, at = LoggedAnswer.decode(incoming.value or b""), incoming.position
    if logged.kind == "tick":  # whichever of the driver's and the broker's clocks is slower counts
        return [Answer(replace(at, timestamp=min(at.timestamp, logged.time or 0)), incoming.time, "tick")]
    if logged.origin is None or logged.route is None:
        raise ValueError("it names no record")
    given = logged.findings.items()
    return [Answer(at, incoming.time, logged.kind, logged.origin, logged.route, *each) for each in given]


class Matching:
    """Serves one round in one bucket. It takes the round's events, and then its records."""

    def __init__(self, plan: Plan, space: Workspace, parcel: Parcel) -> None:
        self._plan, self._space, self._parcel = plan, space, parcel
        starts_late = any(plan.requires.values()) or "shadow" in plan.severities.values()
        ttl = max(each.deadline for each in plan.awaiting) + starts_late * max(plan.repeat_window, _LATEST_START)
        self._routes = space.open(route_map(plan.source.topic), ttl)
        self._early = {each.name: space.open(early_map(each.feed.topic), each.deadline) for each in plan.awaiting}

    def take_event(self, validator: AwaitingValidator, id: str, at: RecordPosition, value: bytes) -> None:
        if (known := self._routes.get(id)) is not None:
            self._parcel.answers += _answers(validator, [(at, value)], *_ROUTE.decode(known))
            return
        early = self._early[validator.name]
        events = [*_EARLY.decode(early.get(id) or b"\x90")[: _MOST_EARLY_EVENTS - 1], (at, value)]
        latest = max(position.timestamp for position, _ in events)
        early.put(id, msgspec.msgpack.encode(events), Timed(RecordPosition(at.topic, _UNREAD, 0, 0), latest))

    def take_records(self, records: Iterable[AdmittedRecord]) -> None:
        for record in records:
            route, origin = route_of(record, self._plan), record.first_read
            self._routes.put(record.id, msgspec.msgpack.encode((route, origin)), record)
            for validator in self._plan.awaiting:
                early = self._early[validator.name]
                if record.case and (events := early.get(record.id)) is not None:
                    early.put(record.id, None, record)
                    first = min(_answers(validator, _EARLY.decode(events), route, origin), default=None, key=_time)
                    if first and first.time <= record.time:
                        record.case.answers.setdefault(validator.name, first)
                    elif first:
                        self._parcel.answers.append(first)
        self._age_early_events()

    def _age_early_events(self) -> None:
        """One odd timestamp must not expire them all, so both topics must have come that far."""
        latest = self._space.latest_times()
        for validator in self._plan.awaiting:
            topics = (self._plan.source.topic, validator.feed.topic)
            times = [max((time for (topic, _), time in latest.items() if topic == each), default=0) for each in topics]
            self._space.clock.advance([PartitionTime(topics[1], _UNREAD, int(min(*times, self._space.horizon())))])


def _answers(
    validator: AwaitingValidator, events: list[tuple[RecordPosition, bytes]], route: int, origin: RecordPosition
) -> Iterator[Answer]:
    for at, value in events:
        if at.timestamp >= origin.timestamp - milliseconds(validator.deadline):
            yield Answer(at, at.timestamp, "event", origin, route, validator.name, None, value)


def _time(answer: Answer) -> int:
    return answer.time
