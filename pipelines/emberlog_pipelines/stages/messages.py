"""The messages that travel from one stage to the next, and the parcels that carry them."""

import msgspec

from emberlog_pipelines.api.verdicts import Finding
from emberlog_pipelines.stages.case import Answer, Case
from emberlog_pipelines.state.clock import PartitionTime, RecordPosition, Timed

# A column validator's (reason, detail), or None if it raised.
ColumnAnswer = tuple[str | None, str | None] | None

# The header that says why `emberlog dlq redrive` sent a record again, and the reason that lets an event's id repeat.
REDRIVE_HEADER = "emberlog.redrive"
NOT_APPLIED = "not_applied"


class Round(msgspec.Struct, array_like=True, frozen=True, gc=False):
    """Says how the records of one micro-batch are to be run."""

    number: int = 0
    skipped: tuple[str, ...] = ()  # the checks that had not been added yet
    muted: bool = False  # it was published before, so it changes the state and writes nothing
    behind: tuple[tuple[str, int], ...] = ()  # the partitions that had more than the round could take


class InputRecord(Timed, omit_defaults=True):
    """A record as the source read it."""

    key: bytes | None
    value: bytes | None
    redriven: bool = False  # an event that `emberlog dlq redrive` sent again, so its id has been seen
    raised: tuple[str, ...] = ()  # in a replay, the checks that raised for it, whatever their code does now
    unreadable: bool = False  # the source tried to decode it, and could not
    column_answers: tuple[ColumnAnswer, ...] = ()  # none if every column validator passed it


class Objection(msgspec.Struct, gc=False):
    """The column validators' answers for a record that they did not all pass. Spark writes it, as JSON."""

    topic: str
    partition: int
    offset: int
    answers: tuple[ColumnAnswer, ...]


class AdmittedRecord(Timed):
    """A record that is new. A retried one is read at `position`, and was first read at `origin`."""

    origin: RecordPosition | None
    id: str
    key: bytes | None
    value: bytes
    lane_keys: tuple[str | None, ...]
    pool: str | None
    skipped: tuple[str, ...]
    findings: list[Finding]  # a check that simply passed leaves none
    lane: int | None = None  # set in a copy that is for one lane only
    case: Case | None = None

    @property
    def first_read(self) -> RecordPosition:
        return self.origin or self.position


class Removal(Timed):
    """A delete of the row `id`, a truncate with an empty one, or a tombstone with none. See `changes`."""

    id: str | None
    key: bytes | None
    value: bytes | None


class FeedEvent(Timed):
    """An event of a feed, on its way to its pool."""

    id: str
    key: bytes | None
    value: bytes
    pool: str
    origin: None = None


class LookupUpdate(Timed):
    key: str
    value: bytes | None


class DeadLetter(msgspec.Struct, array_like=True, gc=False):
    position: RecordPosition
    key: bytes | None
    value: bytes
    reason: str
    detail: str


class OutputRecord(msgspec.Struct, array_like=True, gc=False):
    """A finished record that only needs to reach the sink."""

    topic: str
    key: bytes | None
    value: bytes | None


class Usage(msgspec.Struct, array_like=True):
    """What one round cost in one bucket of one operator, by check."""

    bucket: int
    inputs: int = 0
    seconds: dict[str, float] = {}
    state_bytes: dict[str, int] = {}


class Parcel(msgspec.Struct, omit_defaults=True):
    """Some of a round's messages for one bucket. A stage takes those that are its own, and adds what it makes."""

    round: Round
    times: list[PartitionTime] = []  # how far the round takes each partition, whichever bucket has its records
    inputs: list[InputRecord] = []
    records: list[AdmittedRecord] = []
    audited: list[AdmittedRecord] = []  # an audit sees the whole micro-batch, so these go to the first bucket
    removals: list[Removal] = []
    events: list[FeedEvent] = []
    answers: list[Answer] = []
    updates: list[LookupUpdate] = []
    dead_letters: list[DeadLetter] = []
    ready: list[OutputRecord] = []  # for the sink, as they are
    usage: list[Usage] = []

    def add(self, other: "Parcel") -> None:
        for name in self.__struct_fields__[1:]:
            getattr(self, name).extend(getattr(other, name))
