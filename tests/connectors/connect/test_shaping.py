"""Spark SQL between the source and the sink, headers, and what a running connector serves."""

import json
import threading
import tomllib
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress

import httpx
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from emberlog import Connector, EmberlogError, FolderSource, ParquetSink, TableSink, TopicSink, TopicSource
from emberlog_common.kafka.connection import Connection
from emberlog_common.kafka.topics import partition_counts
from emberlog_connectors.connect import shaping
from emberlog_connectors.connect.batch import with_notes
from emberlog_connectors.formats.shape import ddl_shape
from tests.manual.pages import find
from tests.support.confluent import consume, produce
from tests.support.scraping import Scrape, get
from tests.support.waiting import free_port, wait_for

ORDER = "id int, total string, customer struct<name: string>, lines array<struct<sku: string>>"


@pytest.fixture
def shaped(spark):
    def shaped(rows, explode=None, delete_when=None, where=None, select=()):
        rows = [{"_key": str(at), "_deleted": False} | row for at, row in enumerate(rows)]
        table, found = pa.Table.from_pylist(rows, with_notes(pa.schema(ddl_shape(ORDER).type))), []
        steps = shaping.Shaping(explode, delete_when, where, list(select), copies_rows=True)
        steps.deliver(spark.createDataFrame(table), lambda frame: found.append(frame.toArrow()), found.append)
        return [{name: value for name, value in row.items() if value} for row in found[0].to_pylist()]

    return shaped


def test_deletes_and_unread_rows_pass_by_the_filter_and_keep_their_keys(shaped):
    rows = [
        {"id": 1, "total": "5", "customer": {"name": "Ann"}},
        {"id": 2, "total": "0"},
        {"id": 3},
        {"_key": '{"id": 4}', "_deleted": True},
        {"_key": "5", "_deleted": True},
        {"_error": "it is not JSON"},
    ]
    select = ["coalesce(id, -1) AS order_id", "customer.*"]
    assert shaped(rows, where="total > 0", delete_when="total IS NULL", select=select) == [
        {"order_id": 1, "name": "Ann", "_key": "0"},
        {"order_id": 3, "_key": "2", "_deleted": True},
        {"order_id": 4, "_key": '{"id": 4}', "_deleted": True},
        {"_key": "5", "_deleted": True},
        {"_key": "5", "_error": "it is not JSON"},
    ]


def test_the_page_s_shaping(shaped):
    rows = [{"id": 1, "customer": {"name": "Ann"}, "lines": [{"sku": "POST"}, {"sku": "MUG"}]}]
    steps = tomllib.loads(find("connectors", "explode =").text)
    assert shaped(rows, **steps) == [{"order_id": 1, "name": "Ann", "sku": "MUG", "_key": "0:1"}]


def test_an_array_s_items_become_rows(shaped):
    rows = [{"id": 1, "lines": [{"sku": "a"}, {"sku": "b"}]}, {"id": 2, "lines": []}, {"_deleted": True}]
    assert shaped(rows, explode="lines", select=["* EXCEPT (lines)", "lines.sku"]) == [
        {"id": 1, "sku": "a", "_key": "0:0"},
        {"id": 1, "sku": "b", "_key": "0:1"},
        {"id": 2, "_key": "1"},
        {"_key": "2", "_deleted": True, "_error": "it is a delete, and has no lines to tell its rows by"},
    ]


@pytest.mark.parametrize(
    ("steps", "cause"),
    [
        ({"select": ["idd"]}, "select can't be used: .*idd"),
        ({"select": ["id +"]}, "select can't be used: .*PARSE_SYNTAX_ERROR"),
        ({"select": ["id", "id + 1"]}, "column 2 needs a name"),
        ({"select": ["id", "total AS ID"]}, "two columns the name id"),
        ({"select": ["*", "id AS _key"]}, "keep the name _key"),
        ({"select": ["explode(lines) AS line"]}, "name the array in explode"),
        ({"select": ["count(*) AS n"]}, "select can't be used"),
        ({"where": "id"}, "where can't be used"),
        ({"explode": "total"}, "explode needs an array"),
    ],
)
def test_a_mistake_is_named(shaped, steps, cause):
    with pytest.raises(EmberlogError, match=cause):
        shaped([{"id": 1}], **steps)


def test_an_expression_that_fails_on_most_rows_is_no_row_s_fault(shaped, monkeypatch):
    monkeypatch.setattr(shaping, "MOST_FAILED_ROWS", 1)
    with pytest.raises(EmberlogError, match=r"fails on too many rows of a batch: \[DIVIDE_BY_ZERO"):
        shaped([{"id": 0}] * 2, where="1 / id > 0")


@pytest.mark.slow
@pytest.mark.parametrize("sink", ["parquet", "table"])
def test_a_value_that_an_expression_fails_on_is_one_bad_row(spark, sink, on_sqlite, tmp_path):
    (tmp_path / "in").mkdir()
    (tmp_path / "in" / "a.csv").write_text("id,total\n1,5\n2,lots\nx,1\n4,0\n5,7\n")
    files = FolderSource(tmp_path / "in", format="csv", schema="id int, total string")
    out = ParquetSink(tmp_path / "out") if sink == "parquet" else TableSink(on_sqlite.url, "t", key="n")
    steps = {"select": "id AS n, int(total) * 100 AS cents", "where": "total <> '0'"}
    Connector("c", files, out, checkpoint=tmp_path / "c", **steps).run(once=True, spark=spark)
    if sink == "parquet":
        assert pq.read_table(tmp_path / "out").to_pydict() == {"n": [1, 5], "cents": [500, 700]}
    else:
        assert on_sqlite("SELECT n, cents FROM t") == [(1, 500), (5, 700)]
    (path,) = (tmp_path / "c" / "dead-letters").iterdir()
    cast, unread = map(json.loads, path.read_text().splitlines())
    assert (cast["origin"], json.loads(cast["row"]), unread["row"]) == ("a.csv:3", {"id": 2, "total": "lots"}, "x,1")
    assert cast["reason"].startswith("[CAST_INVALID_INPUT]")


def test_a_copy_of_a_topic_keeps_its_headers(spark, broker, topic, tmp_path):
    own, servers = [("trace", b"\xff"), ("trace", b"2"), ("empty", None)], {"bootstrap_servers": broker.address}
    for value, headers in ((b'{"n": 1}', [("__key_schema_id", b"old"), *own]), (b'{"n": 2}', None), (None, own[:1])):
        assert produce(broker.address, topic, [(b"k", value)], partition=0, headers=headers) == [None]
    source = TopicSource(topic, format="json", schema="n int", **servers)
    sink = TopicSink(f"{topic}-copy", format="json", **servers)
    Connector("c", source, sink, select="n AS m", checkpoint=tmp_path).run(once=True, spark=spark)
    count = partition_counts(Connection(broker.address), [sink.topic])[sink.topic]
    copies = [each for some in consume(broker.address, sink.topic, count) for each in some]
    assert [(each.value(), each.headers()) for each in copies] == [
        (b'{"m":1}', own),
        (b'{"m":2}', None),
        (None, own[:1]),
    ]


@pytest.mark.slow
def test_metrics_and_readiness_through_an_outage(spark, tmp_path):
    url, is_mended = f"http://127.0.0.1:{free_port()}", threading.Event()

    class Down:
        @contextmanager
        def open(self, schema):
            def write(batch):
                if not is_mended.is_set():
                    raise EmberlogError("the link is down")

            assert get(f"{url}/ready").json()["reason"] == "the job is starting"
            yield write

    (tmp_path / "in").mkdir()
    (tmp_path / "in" / "a.csv").write_text("n\n1\nx\n3\n")
    (tmp_path / "in" / "b.csv").write_text("other\n1\n")
    files = FolderSource(tmp_path / "in", format="csv", schema="n int", settle_seconds=0)
    connector = Connector("watched", files, Down(), checkpoint=tmp_path / "c", metrics_listener=url[7:])
    with ThreadPoolExecutor() as pool:
        run = pool.submit(connector.run, spark=spark)
        try:
            wait_for(lambda: run.done() or "the link is down" in _answer(f"{url}/ready"), timeout=120)
            is_mended.set()
            wait_for(lambda: get(f"{url}/ready").is_success, timeout=120)
            scrape = Scrape(url)
        finally:
            while wait([run], 0.1).not_done:
                for query in spark.streams.active:
                    query.stop()
    run.result()
    names = ("connector_rows_written", "connector_dead_letters", "connector_warnings", "job_input_rows")
    assert [scrape(f"{name}_total", query="watched") for name in names] == [2, 1, 1, 3]
    assert (scrape("job_query_running"), scrape("job_query_failures_total") > 0) == (1, True)
    scrape.assert_documented("connector", "job_query", "job_input", "job_batch", "job_last")


def _answer(url):
    with suppress(httpx.TransportError):
        return get(url).text
    return ""
