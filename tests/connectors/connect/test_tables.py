import time
from datetime import UTC, date, datetime
from decimal import Decimal

import pyarrow as pa
import pytest
import sqlalchemy as sa

from emberlog import EmberlogError, TableSink, TableSource
from emberlog_connectors.formats.shape import ddl_shape
from emberlog_connectors.tables import source as table_reader
from emberlog_connectors.tables import writers
from tests.support.connect import Following, batch_of
from tests.support.servers import POSTGRES_PASSWORD

KINDS = (
    "id bigint, `odd %(name)s:x` string, price decimal(9,2), huge decimal(38,10), at timestamp, local timestamp_ntz,"
    " day date, ratio double, gift boolean, data binary, lines array<struct<sku: string, price: decimal(20,2)>>,"
    " tags map<string, bigint>"
)
ROW = {
    "id": 2**53 + 1,
    "odd %(name)s:x": "'); DROP TABLE t; -- é",
    "price": Decimal("1234567.10"),
    "huge": Decimal("1234567890123456789012345678.0123456789"),
    "at": datetime(2024, 3, 31, 1, 30, 0, 123456, UTC),
    "local": datetime.fromisoformat("1890-01-02 03:04:05.000006"),
    "day": date(2024, 2, 29),
    "ratio": float("-inf"),
    "gift": False,
    "data": b"\0\xff",
    "lines": [{"sku": "A", "price": Decimal("123456789012345678.91")}],
    "tags": [("a", 2**53 + 1)],
}


def write(sql, rows, key="id", **notes):
    rows = rows if isinstance(rows, pa.Table) else pa.table(rows)
    with TableSink(sql.url, "t", key=key).open(rows.schema) as sink:
        for _ in range(2):  # the second time is a replay
            sink(batch := batch_of(rows, **notes))
    return batch.refused


def follow(sql, settle_seconds=0, **settings):
    return Following(TableSource(sql.url, "t", settle_seconds=settle_seconds, **settings))


def test_values_survive_there_and_back(sql):
    rows = [dict.fromkeys(ROW) | {"id": 1}, ROW | {"ratio": 0.1 + 0.2} if sql.is_mysql else ROW]
    assert write(sql, pa.Table.from_pylist(rows, pa.schema(ddl_shape(KINDS).type))) == {}
    declared = KINDS if not sql.is_postgres else KINDS[KINDS.index("lines") :]
    assert follow(sql, incrementing="id", schema=declared).batch() == rows


@pytest.mark.parametrize("constraint", ["PRIMARY KEY", ""])
def test_the_last_change_of_each_key_stands(sql, constraint):
    sql(
        f"CREATE TABLE t (id INTEGER {constraint}, n INTEGER, own TEXT)",
        "INSERT INTO t VALUES (1, 0, 'x'), (2, 0, 'y')",
    )
    rows = {"id": [1, None, 3, None, 4, None, 4, 1, None], "n": [1, None, 3, None, 4, None, 44, 11, None]}
    keys = ["1", "2", "3", '{"id": 3}', "4", "4", "4", "1", "junk"]
    assert write(sql, rows, keys=keys, deleted=[id is None for id in rows["id"]]) == {8: "its key id is null"}
    assert sql("SELECT * FROM t ORDER BY id") == [(1, 11, "x"), (4, 44, None)]


def test_keys_of_several_columns_and_of_none(sql):
    rows = {"a": ["x", "x", None], "b": [1, 2, None]}
    write(sql, rows, ["a", "b"], keys=["", "", '{"a": "x", "b": 1}'], deleted=[False, False, True])
    assert sql("SELECT * FROM t") == [("x", 2)]
    with pytest.raises(EmberlogError, match="no column _key: set key"):
        write(sql, rows, None)
    sql("DROP TABLE t")
    write(sql, rows, None, keys=["k", "l", "k"], deleted=[False, False, True])
    assert sql("SELECT * FROM t") == [("l", "x", 2)]


def test_a_row_that_the_table_refuses_costs_no_other(sql):
    sql("CREATE TABLE t (id INTEGER PRIMARY KEY, price NUMERIC(5, 1) CHECK (price > 0), code VARCHAR(2))")
    prices = pa.array(map(Decimal, ["1", "-1", "2.25", "4", "5"]), pa.decimal128(9, 2))
    refused = write(sql, {"id": [1, 1, 2, 3, 4], "price": prices, "code": ["a", "b", "c", "long", "\0"]})
    assert "check constraint" in refused[1].lower()
    assert refused[2] == "its price has more decimal places than the table keeps"
    assert sorted(refused) == ([1, 2, 3, 4] if sql.is_postgres else [1, 2, 3] if sql.is_mysql else [1, 2])
    assert sql("SELECT * FROM t WHERE id < 3") == [(1, 1, "a")]


def test_a_table_that_can_t_take_the_rows_is_refused_at_once(sql):
    sql("CREATE TABLE t (id INTEGER PRIMARY KEY, needed TEXT NOT NULL)")
    for rows, cause in (({"id": [1]}, "needs a value for needed"), ({"id": [1], "new": [1]}, "has no column new")):
        with pytest.raises(EmberlogError, match=cause):
            write(sql, rows)


@pytest.mark.parametrize("kind", ["TIMESTAMP", "TIMESTAMP WITH TIME ZONE"])
def test_ties_across_batches_and_restarts(sql, kind):
    spellings = ["2024-05-01 12:00:00", "2024-05-01T12:00:00", "2024-05-01 12:00:00.000000"]
    kind = "DATETIME" if sql.is_mysql else kind.replace(" WITH TIME ZONE", "TZ" * sql.is_postgres)
    sql(f"CREATE TABLE t (id VARCHAR(9) PRIMARY KEY, at {kind})")
    sql(*(f"INSERT INTO t VALUES ('{id}', '{spellings[n % 3]}')" for n, id in enumerate("ecadb")))
    sql("INSERT INTO t VALUES ('never', NULL), ('future', '2999-01-01 00:00:00')")
    table = follow(sql, timestamp="at", max_rows=2)
    assert [row["id"] for row in table.batch()] == ["a", "b"]
    table.restart()
    assert table.values() == ["c", "d", "e"]
    sql(f"INSERT INTO t VALUES ('f', '{spellings[0]}')", "UPDATE t SET at = '2024-05-01 12:00:01' WHERE id = 'a'")
    assert table.values() == ["f", "a"]
    assert table.reader.warnings() == [
        "rows with no usable at or id are never read: t has 1",
        "rows whose at is in the future wait for it: t has 1",
    ]


def test_with_no_primary_key_a_batch_takes_all_its_ties(sql):
    sql("CREATE TABLE t (n INTEGER)", "INSERT INTO t VALUES (1), (2), (2), (2), (3)")
    table = follow(sql, incrementing="n", max_rows=2)
    assert [len(table.batch()) for _ in range(3)] == [4, 1, 0]


def test_a_row_that_commits_late_within_the_settling_time(sql, monkeypatch):
    sql("CREATE TABLE t (id INTEGER PRIMARY KEY)", "INSERT INTO t VALUES (2)")
    table = follow(sql, incrementing="id", settle_seconds=1000)
    assert table.values() == []
    sql("INSERT INTO t VALUES (1)")
    monkeypatch.setattr(table_reader, "monotonic", lambda: time.monotonic() + 1001)
    sql("INSERT INTO t VALUES (4)")
    assert table.values() == [1, 2]


@pytest.mark.slow
def test_postgresql_s_open_transactions_are_waited_for(on_postgres):
    sql = on_postgres
    sql("CREATE TABLE t (id SERIAL PRIMARY KEY)", "CREATE TABLE other (id SERIAL)")
    table = follow(sql, incrementing="id")
    with sql.engine.begin() as unrelated:
        unrelated.exec_driver_sql("INSERT INTO other DEFAULT VALUES")
        with sql.engine.begin() as slow:
            slow.exec_driver_sql("INSERT INTO t DEFAULT VALUES")
            sql("INSERT INTO t DEFAULT VALUES")
            assert table.values() == []
        assert table.values() == [1, 2]


@pytest.mark.slow
def test_a_transaction_that_has_only_read_may_yet_insert_with_its_old_time(on_postgres, monkeypatch):
    sql = on_postgres
    monkeypatch.setattr(writers, "_LONG_SECONDS", 0)
    sql("CREATE TABLE t (id INT PRIMARY KEY, at TIMESTAMPTZ DEFAULT now())")
    table = follow(sql, timestamp="at")
    with sql.engine.begin() as slow:
        process = slow.exec_driver_sql("SELECT pg_backend_pid()").scalar()
        sql("INSERT INTO t VALUES (2)")
        assert table.values() == []
        first, (told,), again = (table.reader.writers.news() for _ in range(3))
        assert (first, f"process {process}," in told, again) == ([], True, [])
        slow.exec_driver_sql("INSERT INTO t VALUES (1)")
    assert table.values() == [1, 2]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "early", "late"),
    [
        ("t", "INSERT INTO leaf VALUES (1)", "SELECT 1"),
        ("t", "SELECT nextval('ids')", "INSERT INTO t VALUES (1)"),
        ("v", "INSERT INTO t VALUES (1)", "SELECT 1"),
    ],
)
def test_writers_that_hold_no_lock_on_the_table_itself(on_postgres, name, early, late):
    sql = on_postgres
    sql(
        "CREATE SEQUENCE ids",
        "CREATE TABLE t (id INT DEFAULT nextval('ids')) PARTITION BY RANGE (id)",
        "CREATE TABLE branch PARTITION OF t FOR VALUES FROM (0) TO (9) PARTITION BY RANGE (id)",
        "CREATE TABLE leaf PARTITION OF branch FOR VALUES FROM (0) TO (9)",
        "CREATE VIEW v AS TABLE t",
    )
    table = Following(TableSource(sql.url, name, incrementing="id", settle_seconds=0))
    with sql.engine.begin() as slow:
        slow.exec_driver_sql(early)
        sql("INSERT INTO t VALUES (2)")
        assert table.values() == []
        slow.exec_driver_sql(late)
    assert table.values() == [1, 2]


@pytest.mark.slow
def test_mysql_s_own_types(on_mysql):
    sql = on_mysql
    sql(
        "CREATE TABLE t (id BIGINT UNSIGNED PRIMARY KEY, at TIMESTAMP(6) DEFAULT now(6), flags BIT(9), y YEAR, d DATE,"
        " span TIME, mood ENUM('ok'), tags SET('a', 'b'), j JSON, data VARBINARY(2), ratio DOUBLE, name TEXT)",
        "CREATE TABLE copy LIKE t",
        f"INSERT INTO t VALUES ({2**64 - 1}, '2024-05-01 05:45:00.000001', 257, 2024, NULL, '-30:00:01', 'ok', 'a,b',"
        """ '{"a": 1}', x'00ff', 0.1, 'é')""",
        "INSERT INTO t (id, d) VALUES (1, '0000-00-00')",
    )
    table = Following(TableSource(sql.url.replace("+pymysql", ""), "t", timestamp="at", settle_seconds=0, max_rows=1))
    (row,) = table.batch()
    assert (row["id"], row["at"], row["flags"]) == (2**64 - 1, datetime(2024, 5, 1, 0, 0, 0, 1, UTC), 257)
    assert (table.values(), [reason[:7] for _, reason in table.bad]) == ([], ["field d"])
    with TableSink(sql.url, "copy", key="id").open(table.reader.schema) as sink:
        sink(batch_of(pa.Table.from_pylist([row], table.reader.schema)))
    assert sql("SELECT * FROM copy") == sql("SELECT * FROM t WHERE id > 1")


@pytest.mark.slow
def test_the_first_release_s_position_is_in_the_mysql_server_s_own_time(on_mysql):
    on_mysql(
        "CREATE TABLE t (id INT PRIMARY KEY, at TIMESTAMP)",
        "INSERT INTO t VALUES (1, '2024-05-01 12:00:00'), (2, '2024-05-01 12:00:01'), (3, '2024-05-01 12:00:02')",
    )
    table = follow(on_mysql, timestamp="at", max_rows=1)
    table.position = {"after": ["2024-05-01T12:00:00", 1]}
    assert table.values() == [2, 3]


@pytest.mark.slow
def test_postgresql_s_own_types(on_postgres):
    sql, id = on_postgres, "123e4567-e89b-12d3-a456-426614174000"
    sql(
        "CREATE SCHEMA s",
        "CREATE TYPE mood AS ENUM ('ok')",
        'CREATE TABLE s."T" (id UUID PRIMARY KEY, at TIMESTAMPTZ, n NUMERIC, ns INT[], m mood,'
        " j JSONB, i INTERVAL, d DATE, js JSONB[], ds DATE[], us UUID[], ms mood[])",
        'CREATE TABLE s.copy (LIKE s."T" INCLUDING ALL)',
        f"""INSERT INTO s."T" VALUES ('{id}', now(), 1.5, '{{1,NULL}}', 'ok', '{{"a": 1.10}}', '1 mon', NULL)""",
        f"""UPDATE s."T" SET js = ARRAY['{{"a": 1.10}}', '"x"', NULL]::jsonb[], us = '{{{id}}}'""",
        """UPDATE s."T" SET ms = '{ok}', ds = '{2024-05-01}'""",
        """INSERT INTO s."T" (id, at, n) VALUES (gen_random_uuid(), now(), 'NaN')""",
        """INSERT INTO s."T" (id, at, d) VALUES (gen_random_uuid(), now(), 'infinity')""",
    )
    table = Following(TableSource(sql.url, "s.T", timestamp="at", settle_seconds=0))
    rows = pa.Table.from_pylist(table.batch(), table.reader.schema)
    assert sorted(reason[:7] for _, reason in table.bad) == ["field d", "field n"]
    with TableSink(sql.url, "s.copy", key="id").open(rows.schema) as sink:
        sink(batch_of(rows))
    assert sql('SELECT id::text FROM (TABLE s.copy INTERSECT TABLE s."T") AS same') == [(id,)]


def test_sqlite_s_values_of_the_wrong_type_are_bad_rows(on_sqlite):
    sql = on_sqlite
    sql("CREATE TABLE t (id INTEGER PRIMARY KEY, n INTEGER, at DATETIME, price DECIMAL(5, 2), name TEXT)")
    sql("INSERT INTO t VALUES (1, 'x', NULL, 1, ''), (2, 1, 'soon', 1, ''), (3, 1, '2024-05-01', 19.99, '')")
    sql("INSERT INTO t VALUES (4, 1, NULL, 1, CAST(x'ff' AS TEXT))")
    table = follow(sql, incrementing="id")
    assert [row["price"] for row in table.batch()] == [Decimal("19.99")]
    assert [origin for origin, _ in table.bad] == ["t id=1", "t id=2", "t id=4"]


def test_text_in_sqlite_s_tracked_column_does_not_end_the_stream(on_sqlite):
    on_sqlite("CREATE TABLE t (n INTEGER)", "INSERT INTO t VALUES (1), ('n/a')")
    table = follow(on_sqlite, incrementing="n")
    assert table.values() == [1]
    on_sqlite("INSERT INTO t VALUES (2)")
    assert (table.values(), table.reader.warnings()) == ([2], ["rows with no usable n are never read: t has 1"])


@pytest.mark.slow
def test_a_refused_login_does_not_show_the_password(on_postgres):
    url = sa.make_url(on_postgres.url).set(password="wrong-horse").render_as_string(hide_password=False)
    with pytest.raises(EmberlogError, match="password authentication failed") as refusal:
        TableSource(url, "t", incrementing="id").open("x")
    assert "wrong-horse" not in f"{refusal.value} {TableSource(url, 't')} {TableSink(url, 't')}"
    with pytest.raises(EmberlogError, match="has no table t"):
        TableSource(url, "t", incrementing="id", password=POSTGRES_PASSWORD).open("x")
