"""The three stages in memory, with no Spark and no broker."""

from collections import defaultdict
from datetime import UTC, datetime

from hypothesis import settings
from msgspec.structs import replace

from emberlog import App
from emberlog_connectors.avro import AvroDecoder
from emberlog_pipelines.runtime.local import LocalRun, by_bucket
from emberlog_pipelines.stages.inputs import Decoders
from emberlog_pipelines.stages.messages import InputRecord, Round
from emberlog_pipelines.stages.placement import Move, Place, apply_transfers
from emberlog_pipelines.stages.unfinished import UnfinishedRecord
from emberlog_pipelines.stages.waiting.formats import Listing, LoggedAnswer
from emberlog_pipelines.state.clock import CLOCK_PAGE, RecordPosition
from tests.support.avro import frame, unframe

START = datetime(2024, 6, 1, tzinfo=UTC)
# For a property whose every example runs many batches. It grows with the profile, so a soak tries many more.
FEWER_EXAMPLES = settings(max_examples=settings().max_examples // 4)


def moved(stores, before, after):
    """Moves the state as a job does, with each bucket's transfers in two chunks."""
    if before == after:
        return stores
    move = Move(before, after, {place: store[CLOCK_PAGE] for place, store in stores.items() if CLOCK_PAGE in store})
    pages = [(place, *page) for place, store in stores.items() for page in store.items()]
    new = defaultdict(dict)
    for operator in range(len(after.operators)):
        for bucket, share in by_bucket(each for page in pages for each in move.transfers(operator, *page)):
            for chunk in (share[::2], share[1::2]):
                apply_transfers(chunk, new[Place(operator, bucket)])
    return new


class Engine:
    """Unlike the public Harness, it has buckets, partitions and raw bytes, and shows the records that are written."""

    def __init__(self, schema, validators, id="id", buckets=3, **options):
        self._options = {
            "schema": schema,
            "id": id,
            "into": "status",
            "verdicts": "verdicts",
            "dead_letters": "dead",
            **options,
        }
        self._buckets, self._run = buckets, None
        self.written = defaultdict(list)
        self.now, self._listed = START, {}
        self._waiting, self._offsets = defaultdict(list), defaultdict(int)
        self.use(validators)

    def use(self, validators, buckets=None):
        """Goes on from the same state with other validators, or other buckets."""
        self._buckets = buckets or self._buckets
        app = App("test").validate("in", validators=validators, **self._options)
        planned = app._declared().plan(lambda topic, format: format.resolve([topic], None), columns=False)
        self.plan = planned.plan
        self._schemas = {source.topic: source.format.schema for source in self.plan.inputs}
        decoders = {topic: AvroDecoder(schema, {0: schema}.__getitem__) for topic, schema in self._schemas.items()}
        before, self._run = self._run, LocalRun(planned, Decoders(decoders), None, self._buckets)
        if before:
            self._run.stores = moved(before.stores, before.chain.shape, self.shape)
        return self

    @property
    def shape(self):
        return self._run.chain.shape

    def send(self, *records, topic="in", partition=0, key=b"key", round=None, redriven=False, raised=()):
        for record in records:
            value = frame(self._schemas[topic], record, 0) if isinstance(record, dict) else record
            position = RecordPosition(
                topic, partition, self._offsets[topic, partition], int(self.now.timestamp() * 1000)
            )
            self._offsets[topic, partition] += 1
            incoming = InputRecord(position, position.timestamp, key, value, redriven, raised)
            self._waiting[round or Round()].append(incoming)
        return self

    def run(self, behind=()):
        """Takes all that was sent as one batch."""
        waiting, self._waiting = self._waiting, defaultdict(list)
        rounds = [(replace(round, behind=behind), inputs) for round, inputs in waiting.items()] or [(Round(), [])]
        schemas = {output.topic: output.schema for output in self.plan.outputs}
        for outcomes in self._run.batch(rounds):
            for topic, keys, values, _ in self._run.chain.encoders.encode(outcomes):
                if topic == self.plan.topics.waiting:
                    self._listed |= zip(keys.to_pylist(), values.to_pylist(), strict=True)
                self.written[topic] += [
                    unframe(schemas[topic], value) if schemas.get(topic) else value for value in values.to_pylist()
                ]
        return self

    def retry(self):
        errors = [
            each for each in self.written.pop(self.plan.topics.errors) if not UnfinishedRecord.decode(each).is_note
        ]
        return self.send(*errors, topic=self.plan.topics.retries).run()

    def answer(self, **fields):
        return self.send(LoggedAnswer(**fields).encode(), topic=self.plan.topics.answers)

    def tick(self):
        return self.answer(kind="tick", time=int(self.now.timestamp() * 1000))

    @property
    def listed(self):
        return {each.id: each for each in map(Listing.decode, filter(None, self._listed.values()))}

    @property
    def statuses(self):
        return {status["id"]: status["status"] for status in self.written["status"]}

    @property
    def reasons(self):
        return {
            status["id"]: [found["reason"] for found in status["failed_checks"] + status["errors"]]
            for status in self.written["status"]
        }
