"""Change capture from a real PostgreSQL. A capture needs no Spark, so each run takes a moment."""

import json
import random
import re
from contextlib import contextmanager
from datetime import UTC, date, datetime
from decimal import Decimal

import pyarrow as pa
import pytest
import sqlalchemy as sa

from emberlog import CaptureSource, Connector, DeltaSink, EmberlogError, SearchIndex, SearchSink, TableSink, TopicSink
from emberlog_common.kafka.connection import Connection
from emberlog_connectors.capture.spool import Spool
from emberlog_connectors.formats import Format
from tests.support.confluent import consume, create_topic
from tests.support.connect import delta_rows
from tests.support.processes import EMBERLOG, Family
from tests.support.servers import POSTGRES_PASSWORD, postgres
from tests.support.waiting import wait_for

pytestmark = pytest.mark.slow

LARGE = random.Random(1).randbytes(6000).hex()  # too large to stay in its row, even compressed


class Recorder:
    """A sink that keeps each batch under its number. `before` runs ahead of each write."""

    def __init__(self):
        self.batches, self.before = {}, lambda: None

    @contextmanager
    def open(self, schema):
        def write(batch):
            rows = zip(batch.rows.to_pylist(), batch.keys.to_pylist(), batch.deleted.to_pylist(), strict=True)
            given = [f"delete {key}" if is_deleted else tuple(row.values()) for row, key, is_deleted in rows]
            assert self.batches.setdefault(batch.number, given) == given
            self.before()

        yield write

    @property
    def rows(self):
        return [row for batch in self.batches.values() for row in batch]


@pytest.fixture
def sql(on_postgres):
    on_postgres("CREATE TABLE t (id INT PRIMARY KEY, note TEXT)", "CREATE TABLE other (n INT)")
    return on_postgres


@pytest.fixture
def slot(topic):
    return topic.replace("-", "_")


@pytest.fixture
def seen():
    return Recorder()


@pytest.fixture
def capture(sql, slot, seen, tmp_path):
    def run(sink=seen, table="t", checkpoint="c", **options):
        source = CaptureSource(sql.url, table, slot=slot, **options)
        Connector("c", source, sink, checkpoint=tmp_path / checkpoint, max_restarts=0).run(once=True)

    return run


def letters(tmp_path):
    return [json.loads(line) for path in sorted(tmp_path.glob("c/dead-letters/*")) for line in path.open()]


def test_the_snapshot_and_then_every_change_come_in_commit_order(sql, capture, seen):
    sql("INSERT INTO t VALUES (1, 'a'), (2, NULL)")
    with sql.engine.connect() as slow:
        capture()
        slow.exec_driver_sql("INSERT INTO t VALUES (3, 'begun first')")
        sql("INSERT INTO t VALUES (4, 'committed first')", "INSERT INTO other VALUES (1)")
        sql("SAVEPOINT s", "DELETE FROM t", "ROLLBACK TO s")
        capture()
        slow.commit()
    sql("UPDATE t SET note = '' WHERE id = 1", "UPDATE t SET id = 5 WHERE id = 2", "DELETE FROM t WHERE id = 3")
    sql("TRUNCATE t, other", "ALTER TABLE t ADD n INT", "INSERT INTO t VALUES (6, 'b', 7)")
    capture()
    assert seen.rows == [
        *[(1, "a"), (2, None), (4, "committed first"), (3, "begun first")],
        *[(1, ""), 'delete {"id":2}', (5, None), 'delete {"id":3}', "delete (every row)", (6, "b", 7)],
    ]


def test_the_snapshot_and_the_log_give_the_same_values(sql, capture, seen):
    values = {
        "BOOL": ("true", True),
        "BIGINT": ("9007199254740993", 2**53 + 1),
        "FLOAT8": ("0.30000000000000004", 0.1 + 0.2),
        "REAL": ("'-Infinity'", float("-inf")),
        "price": ("12.5", Decimal("12.50")),
        "NUMERIC": ("0.000000000000000001", Decimal("1e-18")),
        "TEXT": ("E'\\uFEFF\"a,\\r\\n\\\\.\\n'", '\ufeff"a,\r\n\\.\n'),
        "VARCHAR": ("''", ""),
        "BYTEA": ("'\\x00ff'", b"\0\xff"),
        "DATE": ("'2024-05-01'", date(2024, 5, 1)),
        "TIMESTAMP": ("'2024-05-01 12:00:00.000001'", datetime.fromisoformat("2024-05-01 12:00:00.000001")),
        "TIMESTAMPTZ": ("'2024-05-01 12:00+02'", datetime(2024, 5, 1, 10, tzinfo=UTC)),
        "JSONB": ("'{\"a\": 1}'", '{"a": 1}'),
        "INT[]": ("'{1,NULL}'", [1, None]),
        "TEXT[]": ("ARRAY['a,b', 'NULL']", ["a,b", "NULL"]),
        "INTERVAL": ("'90 minutes'", "PT1H30M"),
    }
    columns = ", ".join(f"c{index} {kind}" for index, kind in enumerate(values))
    sql("CREATE DOMAIN price AS NUMERIC(9, 2)", f'CREATE TABLE "Odd ""name" ({columns}, id SERIAL PRIMARY KEY)')
    literals, expected = zip(*values.values(), strict=True)
    for _ in range(2):
        sql(f'INSERT INTO "Odd ""name" VALUES ({", ".join(literals)}), ({", ".join(["NULL"] * len(values))})')
        capture(table='public.Odd "name')
    assert [row[:-1] for row in seen.rows] == [expected, (None,) * len(values)] * 2


def test_a_value_that_does_not_fit_is_a_bad_row(sql, capture, seen, tmp_path):
    sql("CREATE TABLE p (id INT PRIMARY KEY, price NUMERIC, ends DATE, grid INT[])")
    capture(table="p")
    sql("INSERT INTO p VALUES (1, 'NaN', NULL, NULL), (2, 1, 'infinity', NULL), (3, 1, NULL, '{{1},{2}}')")
    sql("INSERT INTO p VALUES (4, 1e-19, NULL, NULL), (5, 1, NULL, '{}')")
    capture(table="p")
    sql("UPDATE p SET id = id WHERE id = 2")
    capture(table="p", schema="ends string")
    assert seen.rows == [(5, 1, None, []), (2, 1, "infinity", None)]
    assert [each["reason"].split(":")[0] for each in letters(tmp_path)] == [
        f"field {name}" for name in ("price", "ends", "grid", "price")
    ]
    assert json.loads(letters(tmp_path)[0]["row"])["price"] == "NaN"


@pytest.mark.parametrize("identity", ["DEFAULT", "FULL"])
def test_a_large_value_that_an_update_leaves_alone_is_kept(sql, capture, seen, identity, tmp_path):
    sql(f"ALTER TABLE t ADD n INT, REPLICA IDENTITY {identity}", f"INSERT INTO t VALUES (1, '{LARGE}', 0)")
    capture()
    sql("UPDATE t SET n = 1")
    capture()
    sql("UPDATE t SET id = 2")
    capture()
    sql("UPDATE t SET n = 2", "DELETE FROM t")
    capture()
    gone = [(2, LARGE, 2)] if identity == "FULL" else []
    assert seen.rows == [(1, LARGE, 0), (1, LARGE, 1), 'delete {"id":1}', (2, LARGE, 1), *gone, 'delete {"id":2}']
    assert len(letters(tmp_path)) == 1 - len(gone)


def test_a_key_that_moves_on_and_a_dropped_column_leave_the_sink_right(sql, capture, tmp_path):
    sink = DeltaSink(tmp_path / "d", key="id")
    sql("ALTER TABLE t ADD n INT", f"INSERT INTO t VALUES (1, '{LARGE}', 0)")
    capture(sink)
    sql("UPDATE t SET id = 2", "UPDATE t SET id = 3")
    capture(sink)
    assert delta_rows(tmp_path / "d") == [{"id": 3, "note": LARGE, "n": 0}]
    sql("UPDATE t SET id = 4, n = 1", "ALTER TABLE t DROP note")
    capture(sink)
    assert delta_rows(tmp_path / "d") == [{"id": 4, "note": None, "n": 1}]


def test_large_values_that_the_log_lacks_count_towards_a_batch_s_size(sql, capture, seen):
    sql("ALTER TABLE t ALTER note SET STORAGE EXTERNAL")
    sql("INSERT INTO t SELECT generate_series(1, 2100), repeat('x', 3000)")
    capture()
    sql("UPDATE t SET id = id")
    capture()
    snapshot, *updates = seen.batches.values()
    assert len(updates) > 1
    assert [row for batch in updates for row in batch] == snapshot


def test_another_table_s_changes_are_passed_over(sql, capture, seen, slot):
    sql("CREATE TABLE twin (LIKE t INCLUDING ALL)")
    capture()
    sql(f"ALTER PUBLICATION {slot} ADD TABLE twin")
    sql("INSERT INTO twin VALUES (1, 'a')", "TRUNCATE twin", "INSERT INTO t VALUES (2, 'b')", "TRUNCATE twin, t")
    sql(f"ALTER PUBLICATION {slot} DROP TABLE twin")
    capture()
    assert seen.rows == [(2, "b"), "delete (every row)"]


@pytest.mark.parametrize(("setting", "cause"), [("SET UNLOGGED", "unlogged"), ("REPLICA IDENTITY NOTHING", "IDENTITY")])
def test_each_partition_must_log_its_changes(sql, capture, setting, cause):
    sql("CREATE TABLE p (id INT PRIMARY KEY) PARTITION BY RANGE (id)", "CREATE TABLE part PARTITION OF p DEFAULT")
    sql(f"ALTER TABLE part {setting}")
    with pytest.raises(EmberlogError, match=cause):
        capture(table="p")


def test_a_partitioned_table_is_one_table(sql, capture, seen):
    sql("CREATE TABLE p (id INT PRIMARY KEY, n INT) PARTITION BY RANGE (id)")
    sql("CREATE TABLE low PARTITION OF p FOR VALUES FROM (0) TO (10)", "CREATE TABLE high PARTITION OF p DEFAULT")
    sql("INSERT INTO p VALUES (1, 1)")
    capture(table="p")
    sql("UPDATE p SET id = 11", "TRUNCATE p")
    capture(table="p")
    assert seen.rows == [(1, 1), 'delete {"id":1}', (11, 1), "delete (every row)"]


def test_a_failure_at_any_step_loses_and_repeats_nothing(sql, capture, seen, monkeypatch):
    rng, save = random.Random(1), Spool.save

    def may_fail():
        if rng.random() < 0.25:
            raise EmberlogError("the power went")

    def save_or_fail(spool, place):
        may_fail()
        save(spool, place)
        may_fail()

    seen.before = may_fail
    monkeypatch.setattr(Spool, "save", save_or_fail)
    failures = []
    for start in (0, 20, 40):
        sql(f"INSERT INTO t SELECT generate_series({start}, {start + 19})")
        for _ in range(200):
            try:
                capture(max_rows=3)
                break
            except EmberlogError as failure:
                failures.append(str(failure))
    assert seen.rows == [(id, None) for id in range(60)]
    assert len(failures) > 10
    assert all(re.search("the power went|is active for PID", each) for each in failures)


def test_the_slot_moves_after_the_checkpoint_and_while_the_table_is_idle(sql, slot, tmp_path):
    def confirmed():
        found = sql(f"SELECT confirmed_flush_lsn - '0/0' FROM pg_replication_slots WHERE slot_name = '{slot}'")
        assert run.process.poll() is None, run.output
        return (found and found[0][0]) or 0

    (tmp_path / "c.toml").write_text(
        f'poll_seconds = 0.05\ncheckpoint = "c"\nsink = {{ type = "delta", path = "out", key = "id" }}\n[source]\n'
        f'type = "capture"\nurl = "{sql.url}"\ntable = "t"\nslot = "{slot}"\n'
    )
    with Family([*EMBERLOG, "connect", "c.toml"], tmp_path) as run:
        wait_for(confirmed)
        for statement in ("INSERT INTO other VALUES (1)", "INSERT INTO t VALUES (1, 'a')"):
            sql(statement)
            ((end,),) = sql("SELECT pg_current_wal_flush_lsn() - '0/0'")
            wait_for(lambda end=end: confirmed() >= end)
            assert confirmed() <= json.loads((tmp_path / "c/capture/position.json").read_text())["lsn"]
            sql(f"SELECT pg_terminate_backend(active_pid) FROM pg_replication_slots WHERE slot_name = '{slot}'")
        wait_for(lambda: delta_rows(tmp_path / "out"))
        run.press_ctrl_c()
        assert "1 row written" in run.finish()
    assert POSTGRES_PASSWORD not in run.output


@pytest.mark.parametrize(
    ("statements", "cause"),
    [
        (["SELECT pg_drop_replication_slot('{}')"], "is gone. Changes may be lost"),
        (["INSERT INTO t VALUES (1)", "SELECT pg_replication_slot_advance('{}', pg_current_wal_lsn())"], "gone past"),
        (["ALTER PUBLICATION {} DROP TABLE t", "ALTER PUBLICATION {} ADD TABLE t"], "dropped or altered"),
        (["DROP TABLE t", "CREATE TABLE t (id INT PRIMARY KEY)"], "dropped or altered"),
    ],
)
def test_a_gap_in_the_changes_stops_it(sql, capture, slot, statements, cause):
    capture()
    wait_for(lambda: sql(f"SELECT active FROM pg_replication_slots WHERE slot_name = '{slot}'") == [(False,)])
    for statement in statements:
        sql(statement.format(slot))
    with pytest.raises(EmberlogError, match=cause):
        capture()


def test_a_slot_serves_one_checkpoint(capture):
    capture()
    with pytest.raises(EmberlogError, match="is not this checkpoint's"):
        capture(checkpoint="second")


def test_what_can_t_be_captured_is_named_and_leaves_no_slot(sql, capture, slot, broker, topic, tmp_path):
    sql("CREATE VIEW v AS SELECT * FROM t")
    create_topic(broker.address, topic, partitions=2)
    for arguments, cause in [
        ({"table": "t; DROP TABLE t"}, "has no table t; DROP"),
        ({"table": "other"}, "needs a primary key"),
        ({"table": "v"}, "is a view"),
        ({"schema": "nope int"}, "schema names 'nope'"),
        ({"sink": DeltaSink(tmp_path / "d", key="note")}, "key names 'note', and a row is known by its primary key"),
        ({"sink": DeltaSink(tmp_path / "d", partition_by="nope")}, "partition_by names 'nope'"),
        ({"sink": TopicSink(topic, bootstrap_servers=broker.address)}, "must have one partition"),
    ]:
        with pytest.raises(EmberlogError, match=cause):
            capture(**arguments)
    assert sql(f"SELECT 1 FROM pg_replication_slots WHERE slot_name = '{slot}'") == []


def test_a_wrong_wal_level_is_named(tmp_path):
    with postgres("replica") as url, pytest.raises(EmberlogError, match="wal_level is replica: run ALTER SYSTEM"):
        Connector("c", CaptureSource(url, "t"), Recorder(), checkpoint=tmp_path).run(once=True)


def test_a_user_needs_only_to_replicate_and_read_once_the_owner_has_published(sql, slot, seen, tmp_path):
    sql(f"CREATE ROLE {slot} LOGIN REPLICATION PASSWORD 'own'", f"GRANT SELECT ON t TO {slot}")
    sql("INSERT INTO t VALUES (1, 'a')")
    url = str(sa.make_url(sql.url)._replace(username=slot, password=None))
    connector = Connector("c", CaptureSource(url, "t", password="own", slot=slot), seen, checkpoint=tmp_path)
    with pytest.raises(EmberlogError, match="permission denied"):
        connector.run(once=True)
    sql(f"CREATE PUBLICATION {slot} FOR TABLE t")
    connector.run(once=True)
    assert seen.rows == [(1, "a")]


@pytest.mark.parametrize("format", ["debezium", "debezium-json"])
def test_a_topic_gets_envelopes(sql, capture, broker, registry, topic, format):
    sink = TopicSink(topic, format=format, bootstrap_servers=broker.address, registry_url=registry.url)
    sql("INSERT INTO t VALUES (1, 'a')")
    capture(sink)
    sql("UPDATE t SET note = 'b'", "UPDATE t SET id = 2", "ALTER TABLE t ADD n INT", "UPDATE t SET n = 3", "TRUNCATE t")
    capture(sink)
    (messages,), connection = consume(broker.address, topic), Connection(broker.address, registry.url)
    reader = Format(format, "id long, note string, n long" if "json" in format else None).resolve([topic], connection)
    changes, problems = reader.decoder(connection).decode(pa.array([each.value() for each in messages], pa.binary()))
    assert problems.null_count == len(problems)
    assert [
        (each.key(), row and tuple(row.values())[:4]) for each, row in zip(messages, changes.to_pylist(), strict=True)
    ] == [
        (b'{"id":1}', (1, "a", None, "snapshot")),
        (b'{"id":1}', (1, "b", None, "update")),
        (b'{"id":1}', (1, None, None, "delete")),
        (b'{"id":1}', None),
        (b'{"id":2}', (2, "b", None, "insert")),
        (b'{"id":2}', (2, "b", 3, "update")),
        (b"(every row)", (None, None, None, "truncate")),
    ]


@pytest.mark.parametrize("kind", ["delta", "table", "search"])
def test_a_sink_with_keys_follows_the_table(sql, capture, on_sqlite, tmp_path, kind):
    def indexed():
        with SearchIndex(tmp_path / "index") as index:
            return sorted(map(int, index.search().ids))

    sink, ids = {
        "delta": (DeltaSink(tmp_path / "d", key="id"), lambda: [row["id"] for row in delta_rows(tmp_path / "d")]),
        "table": (TableSink(on_sqlite.url, "t", key="id"), lambda: [id for (id,) in on_sqlite("SELECT id FROM t")]),
        "search": (SearchSink(tmp_path / "index", key="id"), indexed),
    }[kind]
    sql("INSERT INTO t SELECT generate_series(1, 3), 'a'")
    capture(sink)
    sql("DELETE FROM t WHERE id = 1", "UPDATE t SET id = 4 WHERE id = 2")
    capture(sink)
    assert ids() == [3, 4]
    sql("INSERT INTO t VALUES (5, 'a')", "TRUNCATE t", "INSERT INTO t VALUES (6, 'a')")
    capture(sink)
    assert ids() == [6]
