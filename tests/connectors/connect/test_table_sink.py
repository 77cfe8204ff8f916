"""The table ends as if each change had come alone, and a row is bad only if the fault is its own."""

import random
from decimal import Decimal
from itertools import pairwise

import pyarrow as pa
import pytest

from emberlog import EmberlogError, TableSink
from tests.support.connect import batch_of


def write(sql, rows, *, memo=None, key="id", add_columns=False, **notes):
    """Each call is a new start of the connector."""
    batch = batch_of(pa.table(rows), **notes)
    batch.memo = memo
    with TableSink(sql.url, "t", key=key, add_columns=add_columns).open(batch.rows.schema) as sink:
        sink(batch)
    return batch.refused


def test_a_parent_that_is_updated_stays_ahead_of_its_child(sql):
    sql("CREATE TABLE t (id INTEGER PRIMARY KEY, parent INTEGER, n INTEGER, FOREIGN KEY (parent) REFERENCES t (id))")
    assert write(sql, {"id": [1, 2, 1], "parent": [None, 1, None], "n": [0, 0, 1]}) == {}
    assert sql("SELECT * FROM t ORDER BY id") == [(1, None, 1), (2, 1, 0)]


def test_unique_values_are_swapped(sql):
    sql("CREATE TABLE t (id INTEGER PRIMARY KEY, seat INTEGER UNIQUE)", "INSERT INTO t VALUES (1, 1), (2, 2)")
    assert write(sql, {"id": [1, 2, 1], "seat": [0, 1, 2]}) == {}
    assert sql("SELECT * FROM t ORDER BY id") == [(1, 2), (2, 1)]


@pytest.mark.parametrize("seed", range(3))
def test_cuts_and_replays_change_neither_the_table_nor_the_bad_rows(sql, seed, tmp_path):
    sql("CREATE TABLE t (id INTEGER PRIMARY KEY, seat INTEGER UNIQUE)")
    chance, seats, bad = random.Random(seed), {}, []
    changes = [(chance.randrange(4), chance.randrange(6), chance.random() < 0.2) for _ in range(80)]
    for at, (id, seat, is_delete) in enumerate(changes):
        if is_delete:
            seats.pop(id, None)
        elif seats.get(id) != seat and seat in seats.values():
            bad.append(at)
        else:
            seats[id] = seat
    cuts, refused = [0, *sorted(chance.sample(range(1, 80), 4)), 80], []
    for start, end in pairwise(cuts):
        ids, wanted, deleted = map(list, zip(*changes[start:end], strict=True))
        first, again = (
            write(sql, {"id": ids, "seat": wanted}, deleted=deleted, number=start, memo=tmp_path / "memo") for _ in "ab"
        )
        assert first == again
        refused += [start + row for row in sorted(first)]
    assert (dict(sql("SELECT * FROM t")), refused) == (seats, bad)


def test_where_rows_are_independent_only_deletes_and_each_key_s_last_row_are_sent(on_sqlite):
    sql = on_sqlite
    sql("CREATE TABLE t (id INTEGER PRIMARY KEY, n INTEGER NOT NULL, own TEXT)", "INSERT INTO t VALUES (2, 0, 'old')")
    sql("CREATE TABLE sent (n)", "CREATE TRIGGER note BEFORE INSERT ON t BEGIN INSERT INTO sent VALUES (new.n); END")
    assert write(sql, {"id": [1, 2, 1, 2], "n": [1, None, 3, 4]}, deleted=[False, True, False, False]) == {}
    assert sql("SELECT * FROM sent") == [(3,), (4,)]
    assert list(write(sql, {"id": [1, 1, 1], "n": [5, 6, None]})) == [2]
    assert sql("SELECT * FROM t") == [(1, 6, None), (2, 4, None)]


def test_a_batch_that_was_judged_and_never_committed_is_written(sql, tmp_path):
    sql("CREATE TABLE t (id INTEGER PRIMARY KEY, seat INTEGER UNIQUE)")
    for _ in range(2):
        sql("DELETE FROM t")
        assert list(write(sql, {"id": [1, 2, 1], "seat": [1, 1, 2]}, memo=tmp_path / "memo")) == [1]
        assert sql("SELECT * FROM t") == [(1, 2)]


def test_a_constraint_that_ends_sqlite_s_transaction_costs_no_other_row(on_sqlite):
    on_sqlite("CREATE TABLE t (id INTEGER PRIMARY KEY, n INTEGER NOT NULL ON CONFLICT ROLLBACK)")
    assert list(write(on_sqlite, {"id": [1, 2, 3, 4], "n": [1, None, 3, None]})) == [1, 3]
    assert on_sqlite("SELECT id FROM t") == [(1,), (3,)]


@pytest.mark.parametrize("kind", [pa.float32(), pa.float64(), pa.string()], ids=str)
def test_no_number_is_rounded(sql, kind):
    sql("CREATE TABLE t (id INTEGER PRIMARY KEY, n INTEGER, price NUMERIC(9, 2))")
    numbers, prices = (
        pa.array(texts).cast(kind) for texts in (["2", "2.6", "300", None], ["19.99", "1", "1.005", "0"])
    )
    assert write(sql, {"id": [1, 2, 3, 4], "n": numbers, "price": prices}) == {
        1: "its n has more decimal places than the table keeps",
        2: "its price has more decimal places than the table keeps",
    }
    assert sql("SELECT id, n FROM t ORDER BY id") == [(1, 2), (4, None)]


def test_text_keys_are_exact_and_one_too_long_for_the_index_is_a_bad_row(sql):
    keys = ["a", "A", "a ", "á", "😀", random.Random(0).randbytes(1600).hex()]
    refused = write(sql, {"id": keys, "part": [0] * 6, "text": ["😀" * 20_000] * 6}, key=["id", "part"])
    assert list(refused) == ([5] if sql.is_postgres or sql.is_mysql else [])
    assert sorted(sql("SELECT id, text FROM t")) == sorted((key, "😀" * 20_000) for key in keys[: 6 - len(refused)])


def test_columns_are_added_only_when_asked(sql):
    write(sql, {"id": [1]})
    wider = {"id": [2], "50% off": [Decimal("1.5")], "tags": [["a"]]}
    with pytest.raises(EmberlogError, match="has no column 50% off: add it, or set add_columns"):
        write(sql, wider)
    assert write(sql, wider, add_columns=True) == write(sql, wider) == {}
    assert [row[:2] for row in sql("SELECT * FROM t ORDER BY id")] == [(1, None), (2, 1.5)]
    with pytest.raises(EmberlogError, match=r"has no column other: add it$"):
        write(sql, {"other": [1]}, key="other", add_columns=True)


@pytest.mark.parametrize(
    ("changed", "cause"),
    [
        ("(id INTEGER PRIMARY KEY, n INTEGER, needed INTEGER NOT NULL)", "needed"),
        ("(id INTEGER PRIMARY KEY)", r"\bn\b"),
    ],
)
def test_a_table_that_changes_under_the_sink_is_no_row_s_fault(sql, changed, cause):
    batch = batch_of(pa.table({"id": [1, 2], "n": [1, 2]}))
    with TableSink(sql.url, "t", key="id").open(batch.rows.schema) as sink:
        sql("DROP TABLE t", f"CREATE TABLE t {changed}")
        with pytest.raises(EmberlogError, match=cause):
            sink(batch)
    assert batch.refused == {}


@pytest.mark.slow
@pytest.mark.parametrize("server", ["on_postgres", "on_mysql"])
def test_a_name_that_the_database_can_t_keep_is_refused_at_once(request, server):
    sql = request.getfixturevalue(server)
    with pytest.raises(EmberlogError, match=r"the name n{70} is longer than"):
        write(sql, {"id": [1], "n" * 70: [1]})
    assert write(sql, {"id": [1], "n" * 63: [1]}) == {}


@pytest.mark.slow
def test_postgresql_s_arrays(on_postgres):
    sql = on_postgres
    sql("CREATE TABLE t (id INT PRIMARY KEY, lines JSONB[], codes VARCHAR(2)[], ns INT[])")
    lines = [[{"price": Decimal("1.10")}, None], [], None, None]
    rows = {"id": [1, 2, 3, 4], "lines": lines, "codes": [["a"], None, ["long"], []], "ns": [[1.0], [], None, [2, 2.6]]}
    assert sorted(write(sql, rows)) == [2, 3]
    assert sql("SELECT lines::text[], codes, ns FROM t ORDER BY id") == [
        (['{"price": 1.10}', None], ["a"], [1]),
        ([], None, []),
    ]


@pytest.mark.slow
def test_postgresql_s_deferred_constraints_and_spent_sequences(on_postgres):
    sql = on_postgres
    sql(
        "CREATE SEQUENCE few MAXVALUE 20",
        "CREATE TABLE t (id INT PRIMARY KEY, parent INT REFERENCES t INITIALLY DEFERRED, n INT DEFAULT nextval('few'))",
    )
    assert write(sql, {"id": [2, 1], "parent": [1, None]}) == {}
    assert list(write(sql, {"id": [3, 4], "parent": [9, 1]})) == [0]
    with pytest.raises(EmberlogError, match="maximum value of sequence"):
        write(sql, {"id": list(range(5, 30))})


@pytest.mark.slow
def test_what_mysql_would_bend_to_fit(on_mysql):
    sql = on_mysql
    sql("CREATE TABLE t (id INT AUTO_INCREMENT PRIMARY KEY, n TINYINT, ratio DOUBLE, name TEXT, day DATE)")
    rows = {
        "id": [0, 1, 2, 3, 4],
        "n": [1, 300, 1, 1, 1],
        "ratio": [1, 1, float("nan"), 1, 1],
        "name": ["é", "", "", "😀", ""],
        "day": [None, None, None, None, "soon"],
    }
    assert sorted(write(sql, rows)) == [1, 2, 3, 4]
    assert sql("SELECT * FROM t") == [(0, 1, 1, "é", None)]
