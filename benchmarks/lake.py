"""A topic to a Delta table, beside Spark's Parquet file sink, and change capture, beside pg_recvlogical."""

import json
import subprocess
import sys
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import psycopg
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset as ds
from confluent_kafka import TopicPartition
from confluent_kafka.admin import OffsetSpec
from deltalake import DeltaTable, write_deltalake

from benchmarks import shop
from benchmarks.results import FLAT, Comparison, in_turns
from benchmarks.rig import Rig, memory_samples
from benchmarks.servers import Servers
from emberlog import Connector, DeltaSink, TopicSource
from emberlog_common.kafka.connection import Connection
from emberlog_connectors.formats import Format
from emberlog_connectors.formats.codecs import plain_encoder
from emberlog_orders.schemas import ORDER
from emberlog_registry.server import RegistryThread
from tests.support.processes import environment
from tests.support.servers import INSTALLED, postgres

_DISTINCT_ORDERS = 50_000
_ROWS_PER_TRANSACTION = 100
_TENTH = "a tenth of the rows"


def delta(rig: Rig) -> Iterator[Comparison]:
    count, spark = rig.size(1_000_000, quick=_DISTINCT_ORDERS), rig.spark()
    with rig.emberlog() as servers, RegistryThread(Connection(servers.bootstrap)) as registry:
        _fill(servers, registry, "orders", count)
        source = TopicSource("orders", bootstrap_servers=servers.bootstrap, registry_url=registry.url)

        def ours() -> float:
            folder, started = rig.new_folder(), time.perf_counter()
            Connector("lake", source, DeltaSink(folder / "table"), checkpoint=folder / "c").run(once=True, spark=spark)
            seconds = time.perf_counter() - started
            assert DeltaTable(folder / "table").count() == count
            return count / seconds

        def theirs() -> float:
            folder, started = rig.new_folder(), time.perf_counter()
            where = {"kafka.bootstrap.servers": servers.bootstrap, "schema.registry.url": registry.url}
            pace = {"startingOffsets": "earliest", "maxOffsetsPerTrigger": str(source.max_rows)}
            records = spark.readStream.format("emberlog").load(**where, **pace, subscribe="orders")
            writer = records.select("key", "value.*").writeStream.format("parquet").trigger(availableNow=True)
            writer.start(str(folder / "files"), checkpointLocation=str(folder / "c")).awaitTermination()
            seconds = time.perf_counter() - started
            assert ds.dataset(folder / "files").count_rows() == count
            return count / seconds

        rates = in_turns([ours, theirs], rig.repeats, rig.warm_ups)
        yield Comparison("Topic to Delta", "orders/s", *rates, "Spark's Parquet file sink", "higher", 0.7)


def delta_memory(rig: Rig) -> Iterator[Comparison]:
    least = rig.size(500_000, quick=_DISTINCT_ORDERS)
    with rig.emberlog() as servers, RegistryThread(Connection(servers.bootstrap)) as registry:

        def appending(count: int) -> list[float]:
            _fill(servers, registry, topic := f"orders-{count}", count)
            ends = {"bootstrap_servers": servers.bootstrap, "registry_url": registry.url}
            source, sink = {"type": "topic", "topic": topic, **ends}, {"type": "delta", "path": "table"}
            _, megabytes = _connect(folder := rig.new_folder(), source, sink)
            assert DeltaTable(folder / "table").count() == count
            return [megabytes]

        yield Comparison("Delta append, peak memory", "MB", *map(appending, (10 * least, least)), _TENTH, "lower", FLAT)

    def upserting(count: int) -> list[float]:
        """One batch's keys are spread over every file of the table."""
        folder = rig.new_folder()
        for first in range(0, count, least // 5):
            ids = pa.array(range(first, first + least // 5))
            write_deltalake(folder / "table", pa.table({"id": ids, "note": ids.cast(pa.string())}), mode="append")
        (folder / "new.csv").write_text("id,note\n" + "".join(f"{id},new\n" for id in range(0, count, count // 10_000)))
        source = {"type": "folder", "path": ".", "glob": "*.csv", "format": "csv", "schema": "id long, note string"}
        _, megabytes = _connect(folder, source, {"type": "delta", "path": "table", "key": "id"})
        assert DeltaTable(folder / "table").to_pyarrow_dataset().count_rows(pc.field("note") == "new") == 10_000
        return [megabytes]

    yield Comparison("Delta upsert, peak memory", "MB", *map(upserting, (10 * least, least)), _TENTH, "lower", FLAT)


def _fill(servers: Servers, registry: RegistryThread, topic: str, count: int) -> None:
    some = shop.orders(_DISTINCT_ORDERS)
    values = plain_encoder(Format("avro", ORDER).register(topic, registry.connection)).encode(some)
    servers.create(topic, shop.PARTITIONS)
    shop.publish(servers, topic, shop.keyed(some, values) * (count // _DISTINCT_ORDERS))


def capture(rig: Rig) -> Iterator[Comparison]:
    count = rig.size(2_000_000, quick=50_000)
    with postgres() as url, rig.emberlog() as servers, RegistryThread(Connection(servers.bootstrap)) as registry:
        run = partial(_capture, rig, url.replace("+psycopg", ""), servers, registry.url)
        (rates, peaks, peer), (_, lesser_peaks, _) = run(count), run(count // 10)
    yield Comparison("Change capture to a topic", "changes/s", rates, peer, "pg_recvlogical", "higher", 0.5)
    yield Comparison("Change capture, peak memory", "MB", peaks, lesser_peaks, _TENTH, "lower", FLAT)


def _capture(rig: Rig, url: str, servers: Servers, registry: str, count: int) -> list[list[float]]:
    """Returns our rates, our peaks and the peer's rates. Each turn has a slot that was made before the changes."""
    table, turns = f"orders_{count}", range(rig.repeats)
    program = max(Path("/usr/lib/postgresql").glob("*/bin/pg_recvlogical"), default=INSTALLED / "bin/pg_recvlogical")

    def connect(turn: int) -> tuple[float, float]:
        name = f"{table}_{turn}"
        source = {"type": "capture", "url": url, "table": table, "slot": name}
        sink = {"type": "topic", "topic": name, "bootstrap_servers": servers.bootstrap, "registry_url": registry}
        return _connect(rig.folder / name, source, sink)

    def ours(turn: int) -> tuple[float, float]:
        seconds, megabytes = connect(turn)
        (found,) = servers.admin.list_offsets({TopicPartition(f"{table}_{turn}", 0): OffsetSpec.latest()}).values()
        assert count <= found.result().offset < count * 1.01  # a marker takes an offset
        return count / seconds, megabytes

    def theirs(turn: int) -> float:
        options = ["-o", "proto_version=1", "-o", f"publication_names={table}_0", "--no-loop", f"--endpos={end}"]
        file, started = rig.folder / "received", time.perf_counter()
        subprocess.run([program, "-d", url, "-S", f"peer_{table}_{turn}", "--start", "-f", file, *options], check=True)
        seconds = time.perf_counter() - started
        assert file.stat().st_size > 50 * count
        file.unlink()
        return count / seconds

    with psycopg.connect(url, autocommit=True) as session:
        session.execute(
            f"CREATE TABLE {table} (id BIGINT PRIMARY KEY, customer TEXT, status TEXT, total NUMERIC(12, 2),"
            " items INT, placed_at TIMESTAMPTZ)"
        )
        for turn in turns:
            connect(turn)
            session.execute("SELECT pg_create_logical_replication_slot(%s, 'pgoutput')", [f"peer_{table}_{turn}"])
        for first in range(0, count // 2, _ROWS_PER_TRANSACTION):
            bounds = [first, first + _ROWS_PER_TRANSACTION - 1]
            row = "n, 'customer-' || n %% 9973, 'new', n / 100.0, n %% 7, now()"
            session.execute(f"INSERT INTO {table} SELECT {row} FROM generate_series(%s::int, %s) n", bounds)
            session.execute(f"UPDATE {table} SET status = 'paid' WHERE id BETWEEN %s AND %s", bounds)
        ((end,),) = session.execute("SELECT pg_current_wal_flush_lsn()::text")
    ways = [partial(next, map(each, turns)) for each in (ours, theirs)]
    our_results, their_rates = in_turns(ways, rig.repeats, 0)
    return [*map(list, zip(*our_results, strict=True)), their_rates]


def _connect(folder: Path, source: dict[str, str], sink: dict[str, str]) -> tuple[float, float]:
    """Runs `emberlog connect --once`. Returns its seconds, with its start, and its processes' peak megabytes."""
    folder.mkdir(parents=True, exist_ok=True)
    settings = [
        f"{side}.{key} = {json.dumps(value)}"
        for side, end in (("source", source), ("sink", sink))
        for key, value in end.items()
    ]
    (folder / "bench.toml").write_text("\n".join(settings))
    command, started = [sys.executable, "-m", "emberlog", "connect", "bench.toml", "--once"], time.perf_counter()
    with (
        subprocess.Popen(command, cwd=folder, env=environment(), stderr=subprocess.PIPE, text=True) as process,
        memory_samples(process.pid) as samples,
    ):
        said = process.stderr.read()  # it is not waited for yet, so the last sample still finds it
        seconds = time.perf_counter() - started
    assert process.returncode == 0, said
    return seconds, max(samples)
