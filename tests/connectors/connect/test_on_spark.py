import json
import re
import shlex
import sqlite3
from contextlib import closing, contextmanager
from datetime import UTC, datetime
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from confluent_kafka import Producer

from emberlog import (
    Connector,
    EmberlogError,
    FolderSource,
    ParquetSink,
    SearchIndex,
    TableSink,
    TableSource,
    TopicSink,
    TopicSource,
)
from tests.manual.pages import find
from tests.support.commands import Commands
from tests.support.connect import batch_of
from tests.support.processes import EMBERLOG, ROOT, Family
from tests.support.servers import POSTGRES_PASSWORD
from tests.support.waiting import wait_for


def lose_last_commit(checkpoint):
    """As a crash does that comes after the sink has the batch and before Spark has noted it."""
    last = max((checkpoint / "spark" / "commits").glob("[0-9]*"), key=lambda path: int(path.name))
    last.unlink()
    last.with_name(f".{last.name}.crc").unlink()


def letters(folder):
    return [json.loads(line) for path in sorted(folder.glob("*.jsonl")) for line in path.read_text().splitlines()]


@pytest.fixture
def inbox(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "inbox").mkdir()
    return tmp_path / "inbox"


def test_the_sample_file_and_the_page_s_example(spark, inbox, tmp_path):
    (inbox / "may.csv").write_text(
        "order_id,status,total,placed_at\na,new,19.99,2024-05-01T12:00:00+02:00\nb,new,1,\nc,new,lots,\nb,cancelled,,\n"
    )
    _, *command = shlex.split(find("connectors", "emberlog connect").text, comments=True)
    outcome = Commands("").attempt(*(ROOT / word if word.startswith("conf/") else word for word in command))
    assert (outcome.code, outcome.error.splitlines()[-1]) == (0, "orders-to-sql: 3 rows written, 1 dead letter")
    with closing(sqlite3.connect("shop.db")) as database:
        assert database.execute("SELECT * FROM orders").fetchall() == [
            ("a", "new", 19.99, "2024-05-01 10:00:00.000000")
        ]
    assert letters(tmp_path / "rejected") == [json.loads(find("connectors", '{"version"').text)]

    exec(find("connectors", "TableSource").text.replace("max_rows", "settle_seconds=0, max_rows"), {})
    with SearchIndex("orders.index") as index:
        assert index.search(fields={"status": "new"}, since=datetime(2024, 5, 1, 10, tzinfo=UTC)).ids == ["a"]


def test_files_to_a_topic_to_parquet_with_replayed_batches(spark, broker, registry, topic, inbox, tmp_path):
    servers = {"bootstrap_servers": broker.address, "registry_url": registry.url}
    schema = "id bigint, at timestamp, lines array<struct<price: decimal(20,2)>>, tags map<string, string>"
    files = FolderSource(inbox, format="jsonl", schema=schema)
    load = Connector("load", files, TopicSink(topic, key="id", **servers), delete_when="lines IS NULL")
    archive = Connector("archive", TopicSource(topic, **servers), ParquetSink("out"))
    row = '{"id": %d, "at": "2024-05-01T12:00:00.000001Z", "lines": [{"price": 123456789012345678.91}],'
    row += ' "tags": {"a": "b"}}\n'
    for number, text in enumerate([row % 1 + "junk\n" + row % (2**53 + 1), '{"id": 1}\n']):
        (inbox / f"{number}.jsonl").write_text(text)
        for connector in (load, archive):
            if number:
                lose_last_commit(tmp_path / "emberlog-data" / "checkpoints" / connector.name)
            connector.run(once=True, spark=spark)
    kept = {
        "at": datetime(2024, 5, 1, 12, 0, 0, 1, UTC),
        "lines": [{"price": Decimal("123456789012345678.91")}],
        "tags": [("a", "b")],
    }
    assert sorted(pq.read_table("out").to_pylist(), key=lambda each: (each["_deleted"], each["_key"])) == [
        {"id": 1, **kept, "_key": "1", "_deleted": False},
        {"id": 2**53 + 1, **kept, "_key": str(2**53 + 1), "_deleted": False},
        {"id": None, **dict.fromkeys(kept), "_key": "1", "_deleted": True},
    ]
    (letter,) = letters(tmp_path / "emberlog-data" / "checkpoints" / "load" / "dead-letters")
    assert (letter["origin"], letter["row"]) == ("0.jsonl:2", "junk")


@pytest.mark.slow
def test_a_topic_s_tombstones_and_bad_records_reach_a_table(spark, broker, topic, on_sqlite, tmp_path, capsys):
    failures = [EmberlogError("the link broke")]

    class Flaky(TableSink):
        @contextmanager
        def open(self, schema):
            def write_then_fail(batch):
                write(batch)
                if failures:
                    raise failures.pop()

            with super().open(schema) as write:
                yield write_then_fail

    producer = Producer({"bootstrap.servers": broker.address})
    for key, value in [("1", '{"id": 1}'), ("2", '{"id": 2}'), ("1", None), ("2", "junk"), ("3", "{}"), (None, None)]:
        producer.produce(topic, value, key, partition=0)
    assert producer.flush(60) == 0
    source = TopicSource(topic, format="json", schema="id int", bootstrap_servers=broker.address)
    Connector("c", source, Flaky(on_sqlite.url, "t", key="id"), checkpoint=tmp_path).run(once=True, spark=spark)
    assert capsys.readouterr().err.count("c failed, and starts again in 1 s: EmberlogError: the link broke") == 1
    assert on_sqlite("SELECT * FROM t") == [(2,)]
    assert [(each["origin"][-1], each["reason"][:14]) for each in letters(tmp_path / "dead-letters")] == [
        ("3", "it is not JSON"),
        ("5", "it has neither"),
        ("4", "its key id is "),
    ]


@pytest.mark.slow
def test_one_mysql_table_follows_another_through_a_replay(spark, on_mysql, tmp_path):
    sql, changed = on_mysql, "at DATETIME(6) DEFAULT now(6) ON UPDATE now(6)"
    sql(f"CREATE TABLE t (id VARCHAR(9) PRIMARY KEY, seat INT, {changed})")
    sql("CREATE TABLE copy (id VARCHAR(9) PRIMARY KEY, seat INT UNIQUE)")
    source = TableSource(sql.url, "t", timestamp="at", settle_seconds=0)
    sink = TableSink(sql.url, "copy", key="id", add_columns=True)
    connector = Connector("c", source, sink, delete_when="seat IS NULL", checkpoint=tmp_path)
    sql("INSERT INTO t (id, seat) VALUES ('a', 1), ('b', 2), ('c', 3)")
    connector.run(once=True, spark=spark)
    # The first of these takes a seat that is free only after the second, so it would pass if it were judged again.
    sql("UPDATE t SET seat = 2 WHERE id = 'a'", "UPDATE t SET seat = NULL WHERE id = 'b'")
    connector.run(once=True, spark=spark)
    lose_last_commit(tmp_path)
    connector.run(once=True, spark=spark)
    assert sql("SELECT id, seat, at IS NOT NULL FROM copy ORDER BY id") == [("a", 1, 1), ("c", 3, 1)]
    assert [(each["origin"], each["reason"][:9]) for each in letters(tmp_path / "dead-letters")] == [
        ("t id=a", "Duplicate")
    ]


@pytest.mark.slow
def test_once_fails_over_a_file_that_it_can_t_read_after_it_has_copied_the_others(spark, inbox, on_sqlite, capsys):
    for name, text in (("a.csv", "other\n1\n"), ("b.csv", "n\n2\n3\n")):
        (inbox / name).write_text(text)
    files = FolderSource(inbox, format="csv", schema="n int", settle_seconds=0, max_rows=1)
    connector = Connector("c", files, TableSink(on_sqlite.url, "t", key="n"))
    with pytest.raises(EmberlogError, match=r"^c stopped: 'a\.csv' is not read, because its header has no column n"):
        connector.run(once=True, spark=spark)
    assert (on_sqlite("SELECT * FROM t"), "starts again" in capsys.readouterr().err) == ([(2,), (3,)], False)
    (inbox / "a.csv").write_text("n\n1\n")
    connector.run(once=True, spark=spark)
    assert on_sqlite("SELECT * FROM t ORDER BY n") == [(1,), (2,), (3,)]


def test_a_wrong_condition_is_named(spark, inbox):
    connector = Connector("c", FolderSource(inbox, format="log"), ParquetSink("out"), delete_when="lnie = ''")
    with pytest.raises(EmberlogError, match=r"delete_when can't be used: .*lnie"):
        connector.run(once=True, spark=spark)


def test_rows_that_a_topic_can_t_take_are_refused_alone(broker, topic):
    rows = pa.table({"text": ["a", None, "x" * 10**6, "b"]})
    sink = TopicSink(topic, format="json", schema="text string not null", bootstrap_servers=broker.address)
    with sink.open(rows.schema) as write:
        write(batch := batch_of(rows, owner=topic))
    assert batch.refused == {1: "field text: it is missing", 2: "its record is larger than 999,000 bytes"}
    assert re.findall('"text": ?"(.)', Commands(broker.address).run("consume", topic, "--exit")) == ["a", "b"]


def test_a_null_is_not_written_as_a_tombstone(broker, topic):
    rows = pa.table({"text": ["a", None, None]})
    with TopicSink(topic, format="string", bootstrap_servers=broker.address).open(rows.schema) as write:
        write(batch := batch_of(rows, keys=["a", "b", "c"], deleted=[False, False, True], owner=topic))
    assert list(batch.refused) == [1]
    records = Commands(broker.address).json_lines("consume", topic, "--exit")
    assert sorted((each["key"], each["value"]) for each in records) == [("a", "a"), ("c", None)]


def test_parquet_refuses_a_checkpoint_that_is_behind_it(tmp_path):
    rows = pa.table({"n": [1]})
    with ParquetSink(tmp_path).open(rows.schema) as write:
        write(batch_of(rows, number=5))
    with ParquetSink(tmp_path).open(rows.schema) as write, pytest.raises(EmberlogError, match="checkpoint is older"):
        write(batch_of(rows, number=4))


@pytest.mark.slow
def test_the_command_killed_between_postgresql_and_parquet(on_postgres, tmp_path):
    sql, out = on_postgres, tmp_path / "out"
    add = "INSERT INTO t (price) SELECT n / 100.0 FROM generate_series(1, 1000) AS n"
    sql("CREATE TABLE t (id SERIAL PRIMARY KEY, price NUMERIC(9, 2), at TIMESTAMPTZ DEFAULT now())", add)
    url = sql.url.replace(f":{POSTGRES_PASSWORD}", "").replace("+psycopg", "")
    (tmp_path / "c.toml").write_text(
        f'poll_seconds = 0.1\n[source]\ntype = "table"\nurl = "{url}"\npassword = {{ env = "DB_PASSWORD" }}\n'
        'table = "t"\ntimestamp = "at"\nsettle_seconds = 0\nmax_rows = 300\n[sink]\ntype = "parquet"\npath = "out"\n'
    )

    def count():
        assert run.process.poll() is None, run.output
        return sum(pq.read_metadata(path).num_rows for path in out.glob("*.parquet"))

    with Family([*EMBERLOG, "connect", "c.toml"], tmp_path, DB_PASSWORD=POSTGRES_PASSWORD) as run:
        wait_for(count, timeout=200)
    sql(add)
    with Family([*EMBERLOG, "connect", "c.toml"], tmp_path, DB_PASSWORD=POSTGRES_PASSWORD) as run:
        wait_for(lambda: count() >= 2000, timeout=200)
        run.press_ctrl_c()
        assert "Traceback" not in run.finish()
    assert [tuple(row.values()) for row in pq.read_table(out).to_pylist()] == sql("SELECT * FROM t ORDER BY id")
    assert not [
        path for path in tmp_path.rglob("*") if path.is_file() and POSTGRES_PASSWORD.encode() in path.read_bytes()
    ]
