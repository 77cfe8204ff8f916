import json
import random
import re
import sys
from datetime import UTC, date, datetime
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable, write_deltalake

from emberlog import Connector, DeltaSink, EmberlogError, ParquetSink, TopicSource
from emberlog_connectors.connect.batch import EVERY_KEY
from emberlog_connectors.lake.location import LakeFolder
from tests.support.confluent import create_topic, produce
from tests.support.connect import batch_of, delta_rows
from tests.support.processes import ROOT, run
from tests.support.servers import seaweedfs


def write(sink, rows, **facts):
    batch = batch_of(rows if isinstance(rows, pa.Table) else pa.table(rows), **facts)
    with sink.open(batch.rows.schema) as writer:
        writer(batch)
    return batch.refused


@pytest.mark.parametrize("key", [None, "id"])
def test_every_type_comes_back_as_it_went_in(tmp_path, key):
    row = {
        "id": 2**53 + 1,
        "unit price.`net`": Decimal("123456789012345678.91"),
        "at": datetime(2024, 5, 1, 12, 0, 0, 1, UTC),
        "local": datetime.fromisoformat("2024-05-01 12:00"),
        "day": date(2024, 5, 1),
        "Bytes": b"\0\xff",
        "lines": [{"sku": "é", "count": 1}],
        "tags": [("a", 1.5)],
    }
    kinds = pa.Table.from_pylist([row | {"tags": None}]).schema
    kinds = kinds.set(7, pa.field("tags", pa.map_(pa.string(), pa.float64())))
    rows = [dict.fromkeys(row) | {"id": 1}, row]
    write(DeltaSink(tmp_path, key=key), pa.Table.from_pylist(rows, kinds))
    assert delta_rows(tmp_path) == rows


@pytest.mark.parametrize("key", [None, "id"])
def test_a_batch_counts_once_and_an_older_one_is_refused(tmp_path, key):
    sink = DeltaSink(tmp_path, key=key)
    write(sink, {"id": [1], "n": [1]}, number=4)
    write(sink, {"id": [1], "n": [2]}, number=4)
    write(sink, {"id": [2], "n": [3]}, number=0, owner="other")
    assert delta_rows(tmp_path) == [{"id": 1, "n": 1}, {"id": 2, "n": 3}]
    with pytest.raises(EmberlogError, match="checkpoint is older"):
        write(sink, {"id": [1], "n": [1]}, number=3)


@pytest.mark.parametrize("key", [None, "id"])
def test_of_two_writers_of_one_batch_only_one_commits(tmp_path, key):
    batch, sink = batch_of(pa.table({"id": [1], "n": [1]})), DeltaSink(tmp_path, key=key)
    with sink.open(batch.rows.schema) as late:
        stage = late.begin(batch.owner, batch.number, False)
        write(sink, {"id": [1], "n": [2]})
        if files := stage(batch):
            with pytest.raises(EmberlogError, match=r"(?i)transaction"):
                late.commit(batch.owner, batch.number, files)
    assert delta_rows(tmp_path) == [{"id": 1, "n": 2}]


@pytest.mark.parametrize("key", [None, "id"])
def test_all_that_a_batch_writes_is_flushed(tmp_path, key, monkeypatch):
    sink, flushed = DeltaSink(tmp_path, key=key, partition_by="zone"), set()
    monkeypatch.setattr("emberlog_connectors.lake.delta_flush.sync", flushed.add)
    columns = pa.schema({"id": pa.int64(), "zone": pa.string()})
    DeltaTable.create(tmp_path, columns, partition_by="zone", configuration={"delta.checkpointInterval": "2"})
    for number in range(3):
        write(sink, {"id": [1, 2], "zone": ["a b/100%", "é"], f"new{number}": [1, 2]}, number=number)
        assert flushed == {tmp_path, *tmp_path.rglob("*")}


def test_a_commit_that_a_power_cut_has_torn_is_named_and_can_be_written_again(tmp_path):
    sink = DeltaSink(tmp_path, key="id")
    write(sink, {"id": [1], "n": [1]})
    next(tmp_path.glob("*.parquet")).write_bytes(b"")
    with pytest.raises(EmberlogError, match=r"is not whole.*0001\.json is the last"):
        write(sink, {"id": [1], "n": [1]})
    next(tmp_path.glob("_delta_log/*1.json")).unlink()
    write(sink, {"id": [1], "n": [1]})
    assert delta_rows(tmp_path) == [{"id": 1, "n": 1}]


@pytest.mark.parametrize(
    "id",
    [
        2**53 + 1,
        Decimal("12345678901234567.891"),
        Decimal("12345678901234567891"),
        datetime(2024, 5, 1, 12, 0, 0, 999, UTC),
        datetime.fromisoformat("2024-05-01 12:00:00.000999"),
        "é" * 300,
        b"\xff",
    ],
    ids=lambda id: type(id).__name__,
)
def test_a_key_is_found_whatever_its_file_s_bounds_round_to(tmp_path, id):
    for number in range(2):
        write(DeltaSink(tmp_path, key="id"), {"id": [id], "n": [number]}, number=number)
    assert delta_rows(tmp_path) == [{"id": id, "n": 1}]


def test_a_truncate_alone_empties_the_table_and_keeps_its_columns(tmp_path):
    sink, columns = DeltaSink(tmp_path, key="id"), pa.schema([pa.field("id", pa.int64(), False), ("n", pa.int64())])
    DeltaTable.create(tmp_path, columns)
    write(sink, {"id": [1], "n": [1]})
    write(sink, {"id": pa.nulls(1, pa.int64())}, keys=[EVERY_KEY], deleted=[True], number=1, may_truncate=True)
    assert delta_rows(tmp_path) == []
    assert pa.schema(DeltaTable(tmp_path).schema().to_arrow()) == columns


def test_an_append_survives_another_s_commit_and_a_vacuum_removes_a_failed_one(tmp_path):
    batch, sink = batch_of(pa.table({"id": [1]})), DeltaSink(tmp_path)
    with sink.open(batch.rows.schema) as writer:
        _, files = (writer.begin(batch.owner, batch.number, False)(batch) for _ in range(2))
        write(sink, {"id": [2]}, owner="other")
        writer.commit(batch.owner, batch.number, files)
    assert len(DeltaTable(tmp_path).vacuum(0, dry_run=False, enforce_retention_duration=False, full=True)) == 1
    assert delta_rows(tmp_path) == [{"id": 1}, {"id": 2}]


def test_upserts_deletes_and_truncates_leave_what_a_dict_would_hold(tmp_path):
    rng, expected = random.Random(1), {}
    sink = DeltaSink(tmp_path, key=["shop", "id"], partition_by="zone")
    for number in range(12):
        rows, keys, deleted = [], [], []
        for _ in range(20):
            key, kind = {"shop": rng.choice("ab"), "id": rng.randrange(8)}, rng.random()
            keys.append(EVERY_KEY if kind < 0.02 else json.dumps(key))
            deleted.append(kind < 0.3)
            rows.append({} if kind < 0.3 else key | {"zone": rng.choice(["x", "y/z", None]), "n": rng.random()})
            expected = {} if kind < 0.02 else expected | {keys[-1]: rows[-1]}
        kinds = pa.schema({"shop": pa.string(), "id": pa.int64(), "zone": pa.string(), "n": pa.float64()})
        facts = {"keys": keys, "deleted": deleted, "number": number, "may_truncate": True}
        assert write(sink, pa.Table.from_pylist(rows, kinds), **facts) == {}
        assert sorted(map(str, delta_rows(tmp_path))) == sorted(str(row) for row in expected.values() if row)
    assert "Overwrite" in str(list(DeltaTable(tmp_path).history()))


def test_a_key_that_looks_like_a_truncate_is_only_a_key(tmp_path):
    rows, keys = {"n": [1, 2, None]}, ["a", EVERY_KEY, EVERY_KEY]
    write(DeltaSink(tmp_path, key="_key"), rows, keys=keys, deleted=[False, False, True])
    assert delta_rows(tmp_path) == [{"_key": "a", "n": 1}]


def test_partitions_and_bounds_lead_a_reader_to_the_right_files(tmp_path):
    names = ["a b", "a_b", "../up", "100%", "é" * 300, "", None]
    rows = {"id": range(7), "name": names, "day": [date(2024, 5, 1)] * 7, "on": [True] * 7, "code": list("abcdefg")}
    write(DeltaSink(tmp_path / "t", partition_by=["name", "day", "on"]), rows)
    found = delta_rows(tmp_path / "t")
    assert [row["name"] for row in found] == [name or None for name in names]
    assert {(row["day"], row["on"]) for row in found} == {(date(2024, 5, 1), True)}
    assert list(tmp_path.iterdir()) == [tmp_path / "t"]
    files = DeltaTable(tmp_path / "t").to_pyarrow_dataset()
    for wanted in (pa.compute.field("id") == 3, pa.compute.field("code") == "d", pa.compute.field("name") == "100%"):
        assert len(list(files.get_fragments(wanted))) == 1
        assert files.to_table(filter=wanted)["id"].to_pylist() == [3]


@pytest.mark.parametrize("key", [None, "id"])
def test_new_columns_are_added_and_narrower_ones_are_widened(tmp_path, key):
    sink, at = DeltaSink(tmp_path, key=key), datetime.fromisoformat("2024-05-01")
    write(sink, {"id": [1], "old": ["a"], "lines": [[{"sku": "a"}]]})
    write(sink, {"lines": [[{"n": 2, "sku": "b"}]], "id": pa.array([2], pa.int32()), "new": [at]}, number=1)
    assert delta_rows(tmp_path) == [
        {"id": 1, "old": "a", "lines": [{"sku": "a", "n": None}], "new": None},
        {"id": 2, "old": None, "lines": [{"sku": "b", "n": 2}], "new": at},
    ]


@pytest.mark.parametrize("key", [None, "id"])
def test_a_null_that_the_table_forbids_is_that_row_s_fault(tmp_path, key):
    DeltaTable.create(tmp_path, pa.schema([("id", pa.int64()), pa.field("n", pa.int64(), nullable=False)]))
    refused = write(DeltaSink(tmp_path, key=key), {"id": [1, 1, 2], "n": [5, None, None]})
    assert refused == dict.fromkeys([1, 2], "its n is null, which the table does not allow")
    assert delta_rows(tmp_path) == [{"id": 1, "n": 5}]


@pytest.mark.parametrize(
    ("arguments", "rows", "cause"),
    [
        ({}, {"id": ["a"]}, "the table's id is int64, which can't hold the source's string"),
        ({}, {"price": [Decimal("0.001")]}, "which can't hold the source's decimal128(3, 3)"),
        ({}, {"ID": [1]}, "can't have both id and ID"),
        ({}, {"wait": pa.array([1], pa.duration("us"))}, "has no type for wait"),
        ({"partition_by": "id"}, {"id": [1], "n": [1]}, "needs partition_by = []"),
        ({"partition_by": "n"}, {"id": [1], "n": [0.5]}, "and n is none"),
        ({"partition_by": "no"}, {"id": [1]}, "partition_by names 'no'"),
        ({"path": "gs://bucket/t"}, {"id": [1]}, "must be a folder, file:///FOLDER or s3://BUCKET/PREFIX"),
    ],
)
def test_a_mismatch_is_named_and_changes_nothing(tmp_path, arguments, rows, cause):
    write_deltalake(tmp_path, pa.table({"id": [1], "price": [Decimal("1.25")]}))
    with pytest.raises(EmberlogError, match=re.escape(cause)):
        write(DeltaSink(**{"path": tmp_path} | arguments), rows)
    assert DeltaTable(tmp_path).version() == 0


def test_a_table_with_a_constraint_is_refused(tmp_path):
    write_deltalake(tmp_path, pa.table({"id": [1]}))
    DeltaTable(tmp_path).alter.add_constraint({"positive": "id > 0"})
    with pytest.raises(EmberlogError, match=r"has delta\.constraints\.positive"):
        write(DeltaSink(tmp_path), {"id": [-1]})


def test_parquet_cut_short_between_two_files_shows_no_row_twice(tmp_path, monkeypatch):
    rows, rename = pa.table({"n": range(6)}), LakeFolder.rename

    def attempt(size):
        with ParquetSink(tmp_path).open(rows.schema) as writer:
            stage = writer.begin("0", 0, False)
            if files := [file for start in range(0, 6, size) for file in stage(batch_of(rows[start : start + size]))]:
                writer.commit("0", 0, files)

    monkeypatch.setattr(LakeFolder, "rename", lambda self, name, to: rename(self, name, to) if "_" in to else 1 / 0)
    with pytest.raises(ZeroDivisionError):
        attempt(2)
    monkeypatch.undo()
    assert pq.read_table(tmp_path)["n"].to_pylist() == [2, 3, 4, 5]
    for size in (3, 1):
        attempt(size)
        assert pq.read_table(tmp_path) == rows
        assert len(list(tmp_path.iterdir())) == 2


@pytest.mark.slow
def test_tasks_write_the_files_and_only_bad_rows_reach_the_driver(spark, broker, topic, tmp_path, monkeypatch):
    create_topic(broker.address, topic, partitions=2)
    records = [(str(id), json.dumps({"id": id})) for id in range(4000)] + [("x", "junk"), ("y", "{}")]
    produce(broker.address, topic, records, {"batch.num.messages": 10_000})
    DeltaTable.create(tmp_path / "t", pa.schema([pa.field("id", pa.int32(), nullable=False)]))
    monkeypatch.setattr("emberlog_connectors.connect.delivery.Delivery.__call__", None)
    source = TopicSource(topic, format="json", schema="id int", bootstrap_servers=broker.address)
    Connector("c", source, DeltaSink(tmp_path / "t"), checkpoint=tmp_path / "c").run(once=True, spark=spark)
    assert delta_rows(tmp_path / "t") == [{"id": id, "_key": str(id), "_deleted": False} for id in range(4000)]
    assert len(DeltaTable(tmp_path / "t").file_uris()) == 2
    (letters,) = (tmp_path / "c" / "dead-letters").iterdir()
    assert len(letters.read_text().splitlines()) == 2
    assert "its id is null" in letters.read_text()


@pytest.mark.slow
def test_delta_and_parquet_on_s3(tmp_path):
    with seaweedfs() as s3:
        run(
            [sys.executable, "-m", "tests.connectors.connect.s3_lake"], tmp_path, PYTHONPATH=str(ROOT), **s3.variables()
        )
