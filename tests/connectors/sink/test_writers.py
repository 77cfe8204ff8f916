"""The writers, called as Spark calls them, without a JVM."""

import pickle
from itertools import count
from types import SimpleNamespace

import pyarrow as pa
import pytest
from pyspark import TaskContext
from pyspark.sql.pandas.types import from_arrow_schema

from emberlog import EmberlogError
from emberlog_common.clock import wall_clock_ms
from tests.support.confluent import consume, create_topic
from tests.support.requests import start_broker
from tests.support.source import read, source
from tests.support.waiting import wait_for

HEADERS = pa.list_(pa.struct([("key", pa.string()), ("value", pa.binary())]))
MICROS = pa.timestamp("us", "UTC")


@pytest.fixture(autouse=True)
def properties(monkeypatch):
    properties, attempts = {}, count()
    context = SimpleNamespace(
        partitionId=lambda: 0, taskAttemptId=lambda: next(attempts), getLocalProperty=properties.get
    )
    monkeypatch.setattr(TaskContext, "get", lambda: context)
    return properties


def rows(**columns):
    return pa.record_batch(columns)


def writer(example, address=None, **options):
    return pickle.loads(pickle.dumps(source(address, **options).writer(from_arrow_schema(example.schema), False)))


def write(*batches, **options):
    batch_writer = writer(batches[0], **options)
    batch_writer.commit([batch_writer.write(iter(batches))])


def values(log):
    return [row["value"].decode() for row in read(**log.options)]


def then_fail(*batches):
    yield from batches
    raise RuntimeError("halfway")


@pytest.mark.parametrize("guarantee", ["exactly_once", "at_least_once"])
@pytest.mark.parametrize("codec", ["none", "gzip", "snappy", "lz4", "zstd"])
def test_a_kafka_client_reads_what_was_written(log, codec, guarantee):
    headers = pa.array([None, [("h", b"1"), ("h", None)], None], HEADERS)
    batch = rows(key=["cut off", "k", None], value=[b"cut off", b"", None], headers=headers, other=[1, 2, 3])[1:]
    write(batch, address=log.address, topic=log.topic, kafka_compression_type=codec, guarantee=guarantee)
    read_back = [(each.key(), each.value(), each.headers()) for each in consume(log.address, log.topic)[0]]
    assert read_back == [(b"k", b"", [("h", b"1"), ("h", None)]), (None, None, None)]


def test_a_rows_timestamp_is_kept_on_request(log):
    batch = rows(value=["cut off", "a", "b", "c"], timestamp=pa.array([1, 7_000_999, None, 0], MICROS))[1:]
    before = wall_clock_ms()
    write(batch, address=log.address, topic=log.topic, keepTimestamps=True)
    write(batch[:1], address=log.address, topic=log.topic)
    times = [each.timestamp()[1] for each in consume(log.address, log.topic)[0]]
    assert ["now" if time >= before else time for time in times] == [7000, "now", 0, "now"]


def test_a_topic_that_would_not_keep_the_timestamp_is_named(broker, topic):
    create_topic(broker.address, topic, {"message.timestamp.type": "LogAppendTime"})
    batch = rows(value=["a"], timestamp=pa.array([7000], MICROS))
    with pytest.raises(EmberlogError, match=r"set its message\.timestamp\.type to CreateTime"):
        write(batch, address=broker.address, topic=topic, keepTimestamps=True)
    assert consume(broker.address, topic) == [[]]


def test_rows_go_to_their_own_partition_or_their_keys(log):
    key = "fd7af248-ce5c-46a5-93d7-1c0c9005b99d"
    batch = rows(key=[key, key], value=["by key", "named"], partition=pa.array([None, 3], pa.int32()))
    write(batch, address=log.create(32).address, topic=log.topic)
    assert [(row["partition"], row["value"]) for row in read(**log.options)] == [(3, b"named"), (26, b"by key")]


def test_order_is_kept_across_batches_topics_and_partitions(log):
    log.create(3)
    batches = [
        rows(
            topic=[log.topic, f"{log.topic}-2"] * 500,
            key=[str(n % 7) for n in numbers],
            value=[f"{n:05}" for n in numbers],
        )
        for numbers in (range(1000), range(1000, 2000))
    ]
    write(batches[0][:1], batches[0][1:], batches[1], address=log.address, kafka_max_request_size=1024)
    by_partition = [[int(each.value()) for each in messages] for messages in consume(log.address, log.topic, 3)]
    assert all(numbers == sorted(numbers) for numbers in by_partition)
    assert sorted(number for numbers in by_partition for number in numbers) == list(range(0, 2000, 2))
    assert len(read(log.address, subscribe=f"{log.topic}-2")) == 1000


@pytest.mark.parametrize(
    ("batch", "options", "message"),
    [
        (rows(text=["a"]), {}, "needs a value column; it has text"),
        (rows(value=[1]), {}, "value column must be string, binary or a struct, not bigint"),
        (rows(value=[{"a": 1}]), {}, "set schema.registry.url"),
        (rows(value=["a"], headers=["b"]), {}, "headers column must be array"),
        (rows(value=["a"], headers=pa.array([[(None, b"")]], HEADERS)), {}, "a header's key is null"),
        (rows(value=["a"]), {"topic": ""}, "set the topic option"),
        (rows(value=["a"], topic=pa.array([None], pa.string())), {"topic": ""}, "topic is null"),
        (rows(value=["a"]), {"topic": "no spaces"}, "invalid topic"),
        (rows(value=["a"], partition=pa.array([1], pa.int32())), {}, "names partition 1, and .* has partitions 0-0"),
        (rows(value=["small", "x" * 2_000_000]), {}, "refused a write"),
        (rows(value=["a"]), {"topci": "t"}, "the nearest is topic"),
        (rows(value=["a"]), {"keepTimestamps": True}, "keepTimestamps needs a timestamp column"),
        (rows(value=["a"], timestamp=[5]), {"keepTimestamps": True}, "timestamp column must be timestamp, not bigint"),
        (rows(value=["a"], timestamp=pa.array([-1], MICROS)), {"keepTimestamps": True}, "before 1970"),
    ],
)
def test_a_wrong_write_is_refused_and_leaves_nothing(log, batch, options, message):
    with pytest.raises(EmberlogError, match=message):
        write(batch, **{"address": log.create().address, "topic": log.topic, **options})
    assert values(log) == []


def test_a_batch_write_is_all_or_nothing(log):
    batch = rows(value=["a"])
    failed = writer(batch, log.create().address, topic=log.topic)
    failed.abort([failed.write(iter([batch])), None])
    whole = writer(batch, log.address, topic=log.topic)
    messages = [whole.write(iter([rows(value=[value])])) for value in "bc"]
    assert values(log) == []
    whole.commit(messages)
    assert values(log) == ["b", "c"]


class Query:
    def __init__(self, log, properties, run="first", **options):
        self._log, self._properties, self._run, self._options = log, properties, run, options

    def writer(self):
        schema = from_arrow_schema(rows(value=["a"]).schema)
        return source(self._log.address, topic=self._log.topic, **self._options).streamWriter(schema, False)

    def task(self, batch_id, *texts, fails=False):
        names = ("sql.streaming.queryId", "spark.jobGroup.id", "streaming.sql.batchId")
        self._properties.update(zip(names, (self._log.topic, self._run, str(batch_id)), strict=True))
        batches = [rows(value=[text]) for text in texts]
        input = then_fail(*batches) if fails else iter(batches)
        message = self.writer().write(input)
        assert next(input, None) is None, "the operators before the sink commit only when they are drained"
        return message

    def commit(self, batch_id, *messages):
        self.writer().commit(list(messages), batch_id)


def test_only_the_attempts_that_spark_chose_count(log, properties):
    query = Query(log, properties)
    with pytest.raises(RuntimeError):
        query.task(0, "failed", fails=True)
    query.task(0, "speculative")
    query.commit(0, query.task(0, "a"), query.task(0), query.task(0, "b"))
    query.commit(1)
    query.commit(2, query.task(2, "c"))
    assert values(log) == ["a", "b", "c"]


@pytest.mark.parametrize("died_after_commit", [False, True])
def test_a_replayed_batch_counts_once(log, properties, died_after_commit):
    first, second = Query(log, properties), Query(log, properties, "second")
    message = first.task(0, "a", "b")
    if died_after_commit:
        first.commit(0, message)
    second.commit(0, second.task(0, "a", "b"))
    second.commit(1, second.task(1, "c"))
    assert values(log) == ["a", "b", "c"]


def test_a_new_run_fences_the_old(log, properties):
    old, new = Query(log, properties), Query(log, properties, "new")
    stale, fresh = old.task(0, "old"), new.task(0, "new")
    with pytest.raises(EmberlogError, match="batch 0 was refused"):
        old.commit(0, stale)
    new.commit(0, fresh)
    assert values(log) == ["new"]


def test_a_checkpoint_older_than_the_output_is_refused(log, properties):
    query = Query(log, properties)
    for batch_id in range(2):
        query.commit(batch_id, query.task(batch_id, "a"))
    with pytest.raises(EmberlogError, match="checkpoint is at batch 0, but the log already holds this query's batch 1"):
        Query(log, properties, "restored").task(0, "a")


def test_an_expired_attempt_fails_its_batch_and_the_replay_writes_it(tmp_path, properties):
    with start_broker(tmp_path, {"transaction.abort.timed.out.transaction.cleanup.interval.ms": "10"}) as broker:
        log = SimpleNamespace(address=broker.address, topic="t", options={"address": broker.address, "subscribe": "t"})
        query = Query(log, properties, kafka_transaction_timeout_ms=1000)
        message = query.task(0, "a")
        write(rows(value=["later"]), address=log.address, topic="t")
        wait_for(lambda: values(log))
        with pytest.raises(EmberlogError, match="batch 0 was refused"):
            query.commit(0, message)
        again = Query(log, properties, "second")
        again.commit(0, again.task(0, "a"))
        assert values(log) == ["later", "a"]


def test_a_data_directory_takes_a_batch_write_unless_it_is_in_use(tmp_path):
    write(rows(value=["a"]), path=tmp_path / "data", topic="t")
    batch = rows(value=["b"])
    retried = writer(batch, path=tmp_path / "data", topic="t")
    retried.write(iter([rows(value=["lost"])]))
    retried.commit([retried.write(iter([batch]))])
    assert not (tmp_path / "data/staging").exists()
    with start_broker(tmp_path / "data") as broker:
        assert [message.value() for message in consume(broker.address, "t")[0]] == [b"a", b"b"]
        with pytest.raises(EmberlogError, match="is locked"):
            write(batch, path=tmp_path / "data", topic="t")


def test_a_record_over_its_topics_limit_names_the_setting_to_raise(log):
    log.create(max_message_bytes=2000)
    with pytest.raises(EmberlogError, match=rf"{log.topic}-0 refused.*max.message.bytes to 30\d\d or more"):
        write(rows(value=[bytes(3000)]), address=log.address, topic=log.topic)
