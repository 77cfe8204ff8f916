import datetime as dt
import json
import random
from decimal import Decimal

from emberlog_common.kafka.connection import Connection
from emberlog_connectors.personal.forgetting import delete_keys
from tests.support import avro
from tests.support.confluent import produce
from tests.support.protobuf import class_of, everything, fill
from tests.support.serializers import consume_protobuf, produce_with_serializers


def test_typed_keys_bad_records_and_a_forgotten_person(spark, log, registry):
    schema = avro.record(
        id="string",
        email=(["null", "string"], {"personal": "id"}),
        prices={"type": "map", "values": avro.decimal(5, 2)},
    )
    rows = spark.sql(
        """select struct(timestamp'2031-05-06 07:08:09Z' as at, date'2031-05-06' as day) as key,
                  struct(id, 'ann@example.com' as email, map('tea', 3.14) as prices) as value
           from values (:one), (:other) as people(id)""",
        args={"one": log.topic, "other": "other"},
    )
    shared = {"bootstrap.servers": log.address, "schema.registry.url": registry.url, "key.format": "json"}
    writing = {"topic": log.topic, "value.schema": json.dumps(schema)}
    rows.coalesce(1).write.format("emberlog").mode("append").save(**shared, **writing)
    produce(log.address, log.topic, [(None, b"unframed")])
    reading = {"subscribe": log.topic, "key.schema": "at timestamp, day date", "badRecordColumn": "bad"}
    found = spark.read.format("emberlog").load(**shared, **reading)
    found = found.selectExpr("unix_seconds(key.at)", "key.day", "value.email", "value.prices", "string(bad.value)")
    good = (1935817689, dt.date(2031, 5, 6), "ann@example.com", {"tea": Decimal("3.14")}, None)
    assert found.collect() == [good, good, (None, None, None, None, "unframed")]
    delete_keys(Connection(log.address), [log.topic])
    assert [row.email for row in found.select("*").collect()] == [None, "ann@example.com", None]


def test_every_protobuf_type_passes_through_spark_unchanged(spark, log, registry):
    rng, kind = random.Random(1), class_of(everything("proto3"))
    given = [fill(kind(), rng) for _ in range(40)]
    produce_with_serializers(log.address, registry.url, log.topic, [(None, each) for each in given], in_headers=True)
    shared = {"bootstrap.servers": log.address, "schema.registry.url": registry.url}
    rows = spark.read.format("emberlog").load(**shared, subscribe=log.topic).select("value")
    rows.write.format("emberlog").mode("append").save(**shared, topic=log.topic)
    written = consume_protobuf(log.address, registry.url, log.topic, kind)
    assert list(map(str, written)) == list(map(str, given * 2))
