"""The admit stage's share of waiting: it finds the record of each event, and keeps the events that came too early."""

from collections.abc import Iterable, Iterator
from datetime import timedelta
from operator import attrgetter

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
# A wait may start this long after its record, as one that follows a hold does, and still find its event.
_LATEST_START = timedelta(days=30)
# Entries expire by the time of a partition that does not exist, which is never ahead of what is unread.
_UNREAD = -1

_TIME = attrgetter("time")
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
        ttl = max(each.deadline for each in plan.awaiting) + max(plan.repeat_window, _LATEST_START)
        self._routes = space.open(route_map(plan.source.topic), ttl)
        self._early = {each.name: space.open(early_map(each.feed.topic), each.deadline) for each in plan.awaiting}
        self._latest: dict[tuple[RecordPosition, str, int], int] = {}  # by record, and by its events' partition

    def take_event(self, validator: AwaitingValidator, id: str, at: RecordPosition, value: bytes) -> None:
        if (known := self._routes.get(id)) is not None:
            route, origin = _ROUTE.decode(known)
            self._parcel.answers += self._answers(validator, [(at, value)], route, origin)
            if at.timestamp - origin.timestamp <= milliseconds(self._plan.repeat_window - validator.deadline):
                return  # otherwise it may also be early for a new record with this id
        early = self._early[validator.name]
        events = [*_EARLY.decode(early.get(id) or b"\x90")[: _MOST_EARLY_EVENTS - 1], (at, value)]
        early.put(id, msgspec.msgpack.encode(events), _unread(at.topic, max(each.timestamp for each, _ in events)))

    def take_records(self, records: Iterable[AdmittedRecord]) -> None:
        for record in records:
            route, origin = route_of(record, self._plan), record.first_read
            self._routes.put(record.id, msgspec.msgpack.encode((route, origin)), _unread(origin.topic, record.time))
            for validator in self._plan.awaiting:
                early = self._early[validator.name]
                if record.case and (events := early.get(record.id)) is not None:
                    early.put(record.id, None, record)
                    first = min(self._answers(validator, _EARLY.decode(events), route, origin), default=None, key=_TIME)
                    if first and first.time <= record.time:
                        record.case.answers.setdefault(validator.name, first)
                    elif first:
                        self._parcel.answers.append(first)
        self._age_entries()

    def _answers(
        self,
        validator: AwaitingValidator,
        events: list[tuple[RecordPosition, bytes]],
        route: int,
        origin: RecordPosition,
    ) -> Iterator[Answer]:
        """An event goes by its own timestamp, since another record's odd one must not make it late."""
        for at, value in events:
            if at.timestamp >= origin.timestamp - milliseconds(validator.deadline):
                stream = origin, at.topic, at.partition
                time = self._latest[stream] = max(at.timestamp, self._latest.get(stream, at.timestamp))
                yield Answer(at, time, "event", origin, route, validator.name, None, value)

    def _age_entries(self) -> None:
        """One odd timestamp must not expire them all, so the records and the events must both have come that far."""
        latest, source = self._space.latest_times(), self._plan.source.topic

        def reached(name: str) -> int:
            return max((time for (topic, _), time in latest.items() if topic == name), default=0)

        read = int(min(reached(source), self._space.horizon()))
        feeds = [PartitionTime(each.topic, _UNREAD, min(read, reached(each.topic))) for each in self._plan.awaited]
        self._space.clock.advance([*feeds, PartitionTime(source, _UNREAD, max(each.time for each in feeds))])


def _unread(topic: str, time: int) -> Timed:
    return Timed(RecordPosition(topic, _UNREAD, 0, 0), time)
