"""The console's API as its pages call it, and a job's topics filled by hand."""

from collections import defaultdict

import msgspec

from emberlog import App
from emberlog_common.kafka.confluent import kafka_settings
from emberlog_common.kafka.connection import Connection
from emberlog_common.kafka.topics import ensure_topics
from emberlog_connectors.formats import Format
from emberlog_pipelines import schemas
from emberlog_pipelines.planning.plan import own_topic
from emberlog_pipelines.runtime.description import announced, describe
from emberlog_pipelines.runtime.history import BatchNote
from emberlog_pipelines.runtime.local import LocalRun
from emberlog_pipelines.runtime.snapshot import TopicSnapshot
from emberlog_pipelines.stages.inputs import Decoders
from emberlog_pipelines.stages.messages import Round
from emberlog_pipelines.stages.outputs import Encoders
from tests.support import avro
from tests.support.confluent import produce
from tests.support.payments import PAYMENT, Positive, TwiceAtMost, payment
from tests.support.waiting import wait_for


class Api:
    def __init__(self, http):
        self.http = http

    def get(self, path, **query):
        answer = self.http.get(f"/api/{path}", params={name: one for name, one in query.items() if one is not None})
        assert answer.status_code == 200, answer.text
        return answer.json()

    def refusal(self, path, **query):
        answer = self.http.get(f"/api/{path}", params=query)
        assert answer.is_error
        return answer.status_code, answer.json()["message"]


class StagedJob:
    """Writes what a validation of payments would, with no Spark."""

    def __init__(self, address, url, name, validators=None):
        self.address, self.connection, self.name = address, Connection(address, url), name
        self.status, self.verdicts, self.letters = f"{name}-status", f"{name}-verdicts", f"{name}-dead-letters"
        ensure_topics(self.connection, {name: {}}, partitions=1)
        app = App(name, bootstrap_servers=address, registry_url=url)
        app.validate(
            name, id="id", schema=PAYMENT, validators=validators or [Positive(), TwiceAtMost()], into=self.status
        )
        self.prepared = app._prepare()
        self.description = describe(app._validation, self.prepared.planned.plan, ())

    def running(self):
        return announced(self.name, self.connection, self.description)

    def has_run(self, api):
        with self.running():
            wait_for(lambda: api.http.get("/api/statuses", params={"application": self.name}).is_success)
        return self

    def write(self, topic, schema, pairs):
        id = Format("avro", schema).register(topic, self.connection).schema_id
        frames = [(key, avro.frame(schema, value, id)) for key, value in pairs]
        self.send(topic, frames)

    def send(self, topic, pairs):
        settings = kafka_settings(self.connection) | {"batch.num.messages": 50}
        assert not any(produce(self.address, topic, pairs, settings))

    def arrive(self, *ids):
        self.write(self.name, PAYMENT, [("a", payment(id)) for id in ids])

    def decide(self, reasons, read):
        """`reasons` has each id's failure of the check `positive`, or None."""
        verdicts, statuses = [], []
        for id, reason in reasons.items():
            failed = [{"check": "positive", "reason": reason, "detail": "why"}] if reason else []
            verdicts.append({"id": id, "check": "positive", "result": "FAIL" if reason else "PASS", "reason": reason})
            verdicts.append({"id": id, "check": "twice_at_most", "result": "PASS"})
            status = "FAILED" if reason else "VALIDATED"
            statuses.append({"id": id, "status": status, "failed_checks": failed, "errors": [], "warnings": []})
        note = BatchNote({"version": 1, "offsets": {self.name: {"0": read}}}, ["positive", "twice_at_most"])
        self.send(own_topic(self.name, "batches"), [(None, msgspec.json.encode(note))])
        self.write(self.verdicts, schemas.VERDICT, [(each["id"], each) for each in verdicts])
        self.write(self.status, schemas.STATUS, [(each["id"], each) for each in statuses])

    def reject(self, *values, reason="undecodable"):
        letter = {"topic": self.name, "partition": 0, "offset": 0, "timestamp_ms": 1000, "key": b"k"}
        letter |= {"reason": reason, "detail": "truncated"}
        self.write(self.letters, schemas.DEAD_LETTER, [(None, letter | {"value": value}) for value in values])


class LocalJob(StagedJob):
    """Runs the real stages on the broker's records, a batch at each `step`."""

    def __init__(self, address, url, name, *validators):
        super().__init__(address, url, name, validators)
        plan = self.plan = self.prepared.planned.plan
        self._run = LocalRun(self.prepared.planned, Decoders.of(plan.inputs, self.connection), None)
        self._run.chain.encoders = Encoders(plan, self.prepared.schema_ids, None)
        self._read = defaultdict(int)
        with self.running():
            pass

    def pay(self, *payments):
        self.write(self.name, PAYMENT, [("a", each) for each in payments])
        return self.step()

    def step(self):
        topics = [*(each.topic for each in self.plan.inputs), self.plan.topics.retries, self.plan.topics.answers]
        snapshot = TopicSnapshot(self.connection, topics)
        outputs = self._run.batch([(Round(), snapshot.records(snapshot.between(self._read, snapshot.ends)))])
        for topic, keys, values, _ in (each for output in outputs for each in self._run.chain.encoders.encode(output)):
            self.send(topic, list(zip(keys.to_pylist(), values.to_pylist(), strict=True)))
        self._read |= snapshot.ends
        note = BatchNote({"version": 1, "offsets": {self.name: {"0": self._read[self.name, 0]}}}, [])
        self.send(self.plan.topics.batches, [(None, msgspec.json.encode(note))])
        return self
