"""An App's writers for Kafka, called as Spark calls them, without a JVM."""

import pickle
import uuid
from types import SimpleNamespace

import pyarrow as pa
from pyspark import TaskContext
from pyspark.sql.pandas.types import from_arrow_schema

from emberlog_common.kafka.connection import Connection
from emberlog_common.kafka.topics import ensure_topics
from emberlog_pipelines.planning.plan import own_topic
from emberlog_pipelines.runtime.ownership import Ownership
from emberlog_pipelines.runtime.spark import kafka_writers
from emberlog_pipelines.runtime.spark.sink import StreamSink
from tests.support.confluent import consume

COLUMNS = pa.schema({"topic": pa.string(), "value": pa.string()})


class Job:
    """Its App and its output topic have one name."""

    def __init__(self, address, name, monkeypatch):
        self._connection, self.name, self._monkeypatch = Connection(address), name, monkeypatch
        self.checkpoint, self.history = str(uuid.uuid4()), own_topic(name, "batches")
        ensure_topics(self._connection, {name: {}, self.history: {}, own_topic(name, "drivers"): {}}, partitions=1)
        monkeypatch.setattr(TaskContext, "get", lambda: SimpleNamespace(partitionId=lambda: 0))

    def start_driver(self, guarantee="exactly_once"):
        self.driver = Ownership(self.name, self._connection, guarantee)
        self.driver.claim(self.checkpoint, self.driver.owner())
        return self.start_query()

    def start_query(self, query="validation"):
        options = {"bootstrap.servers": self._connection.bootstrap_servers, **self.driver.open_sink(query)}
        return pickle.loads(pickle.dumps(StreamSink(options).streamWriter(from_arrow_schema(COLUMNS), False)))

    def write(self, writer, batch, *values):
        self._monkeypatch.setattr(kafka_writers, "current_micro_batch", lambda: (self.checkpoint, "run", batch))
        rows = [[[self.history], [f"note {batch}"]], [[self.name] * len(values), list(values)]]
        return [writer.write(pa.record_batch(each, COLUMNS) for each in rows)]

    def publish(self, writer, batch, *values):
        writer.commit(self.write(writer, batch, *values), batch)

    def seen(self, topic=None):
        return [each.value().decode() for each in consume(self._connection.bootstrap_servers, topic or self.name)[0]]
