"""What both engines promise."""

import uuid
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta, timezone

import httpx
import pyarrow as pa
import pytest

from emberlog import EmberlogError, SearchIndex, SearchSink
from tests.support.connect import batch_of
from tests.support.servers import opensearch

NOON = datetime(2024, 5, 1, 12, tzinfo=UTC)
HOUR = timedelta(hours=1)
ORDERS = [
    {"id": "a", "text": "Zoë Straße red MUG-12", "fields": {"status": "OK", "sku": ["M-12", "T 1"]}, "time": NOON},
    {
        "id": "b",
        "text": "red or blue 12 mug 東京",
        "fields": {"status": "FAILED", "sku": "M-12"},
        "time": NOON + HOUR,
    },
    {"id": "c/?#é", "text": "NOT near o'hara@x.org", "fields": {"status": "OK", "n": 7, "gift": True}, "time": NOON},
    {"id": "d"},
]


@pytest.fixture(scope="module")
def server():
    with opensearch() as running:
        yield running


@pytest.fixture(params=["sqlite", pytest.param("opensearch", marks=pytest.mark.slow)])
def place(request, tmp_path):
    """An index's location, and the folder that holds its files."""
    if request.param == "sqlite":
        return str(tmp_path / "new folder" / "index.db"), tmp_path
    server = request.getfixturevalue("server")
    return f"{server.url}/{uuid.uuid4().hex}", server.data


@pytest.fixture
def index(place):
    with SearchIndex(place[0]) as opened:
        yield opened


def test_finds_by_text_fields_and_time(index):
    index.upsert(ORDERS)
    a, b, c, d = (order["id"] for order in ORDERS)
    texts = {
        "": [b, a, c, d],
        "RED mug": [b, a],
        "zoe strasse": [a],
        "mug-12": [a],
        "京": [b],
        "O'Hara@x.org": [c],
        "re": [],
        # None of these is syntax.
        "red OR blue": [b],
        "NOT near": [c],
        "NEAR(red mug)": [],
        "re*": [],
        "*": [],
        '"red': [b, a],
        "-red ^mug \\": [b, a],
        "words:red": [],
        "red\0 \ud800": [b, a],
        '"}},{"match_all":{}}': [],
    }
    assert {text: index.search(text).ids for text in texts} == texts
    for fields, expected in [
        ({"status": "OK"}, [a, c]),
        ({"status": "ok"}, []),
        ({"sku": "T 1"}, [a]),
        ({"sku": "M*"}, []),
        ({"sku": "M-12", "status": ["FAILED", "NEW"]}, [b]),
        ({"n": "7", "gift": "true", "sku": None}, [c]),
        ({"sku": []}, []),
        ({"unheard": "x"}, []),
    ]:
        assert index.search(fields=fields).ids == expected, fields
    assert index.search(since=NOON, until=NOON + HOUR).ids == [a, c]
    assert index.search("red", since=(NOON + HOUR).astimezone(timezone(5 * HOUR))).ids == [b]
    assert index.search(since=datetime.min.replace(tzinfo=UTC), until=datetime.max.replace(tzinfo=UTC)).total == 3
    assert [index.search(limit=3, offset=at) for at in (0, 3, 6)] == [([b, a, c], 4), ([d], 4), ([], 4)]


def test_versions_make_writes_safe_to_repeat_and_reorder(index):
    def put(*versions):
        index.upsert({"id": "a", "text": f"v{each}", "fields": {"v": each}, "version": each} for each in versions)
        return [each for each in range(9) if index.search(f"v{each}").ids + index.search(fields={"v": each}).ids]

    assert [put(2), put(2), put(1), put(4, 3)] == [[2], [2], [2], [4]]
    index.delete({"a": 3})
    assert index.count() == 1
    index.delete({"a": 6, "never there": 1})
    assert [put(5), put(7)] == [[], [7]]
    index.delete(["a", "never there"])
    assert [put(), put(7)] == [[], [7]]
    index.clear()
    assert [put(), put(1)] == [[], [1]]


def test_a_bad_document_is_named_and_the_rest_are_written(index):
    bad = [{"id": "t", "time": "noon"}, {"id": "k", "txt": ""}, {"id": "f", "fields": {"a.b": 1}}, {"id": ""}]
    with pytest.raises(SearchIndex.Rejected, match=r"'t': time must be a datetime \(and 3 more\)") as refusal:
        index.upsert([*bad, *ORDERS])
    assert list(refusal.value.reasons) == ["t", "k", "f", ""]
    assert index.count() == 4


def test_two_handles_write_and_search_at_once(index, place):
    def work(worker):
        mine = (index, other)[worker % 2]
        mine.upsert({"id": f"{n}", "text": f"w{worker}", "version": worker} for n in range(300))
        return mine.count()

    with SearchIndex(place[0]) as other, ThreadPoolExecutor(4) as pool:
        assert list(pool.map(work, range(4))) == [300] * 4
    assert index.search("w3").total == 300


def test_the_sink_writes_deletes_and_replays(index, place):
    rows = {"id": [1, 2, 3, 2, None], "name": ["Ann", "Bo", "Cy", None, "Di"], "at": [NOON] * 5}
    rows["lines"] = [[{"sku": "A"}, {"sku": "B"}], [], [{"sku": "B"}], None, None]
    rows = pa.table(rows)
    sink = SearchSink(place[0], key="id", text=["name", "lines.sku"], fields=["lines.sku"], time="at")
    with sink.open(rows.schema) as write:
        for _ in range(2):
            write(batch := batch_of(rows, deleted=[False, False, False, True, False]))
            assert index.search(fields={"sku": "B"}, since=NOON).ids == ["1", "3"]
            assert (index.search("ann a").ids, index.count()) == (["1"], 2)
            assert batch.refused == {4: "its key id is null"}


def test_the_sink_goes_by_versions_within_a_batch(index, place):
    at = pa.array([0, 0, 2**60], pa.timestamp("us"))
    rows = pa.table({"id": ["a", "a", "b"], "name": ["new", "old", "far"], "v": [2, 1, 1], "at": at})
    with SearchSink(place[0], key="id", version="v", time="at").open(rows.schema) as write:
        write(batch := batch_of(rows))
    assert (index.search("new").ids, batch.refused) == (["a"], {2: "it has a year outside 1 to 9999"})


def test_purge_takes_old_text_off_the_disk(index, place):
    def on_disk():
        stored = b"".join(path.read_bytes() for path in place[1].rglob("*") if path.is_file())
        return [word for word in ("zqxjkvw", "wvkjxqz", "qzvxwjk", "kjwqxvz") if word.encode() in stored]

    index.upsert(
        [
            {"id": "gone", "text": "zqxjkvw", "fields": {"customer": "wvkjxqz"}},
            {"id": "changed", "text": "qzvxwjk"},
            {"id": "kept", "text": "kjwqxvz"},
            *({"id": f"{n}", "text": f"other {n}"} for n in range(200)),
        ]
    )
    index.delete(["gone"])
    index.upsert([{"id": "changed", "text": "blank"}])
    assert len(on_disk()) == 4
    index.purge()
    assert on_disk() == ["kjwqxvz"]
    assert (index.count(), index.search("blank").ids) == (202, ["changed"])


@pytest.mark.slow
def test_the_server_s_own_refusals(server):
    with httpx.Client(base_url=server.url, trust_env=False) as http, SearchIndex(f"{server.url}/typed") as index:
        http.put("/typed/_mapping", json={"properties": {"fields.weight": {"type": "integer"}}}).raise_for_status()
        with pytest.raises(SearchIndex.Rejected, match=r"'b': mapper_parsing_exception.*fields\.weight"):
            index.upsert([{"id": "a", "fields": {"weight": 1}}, {"id": "b", "fields": {"weight": "heavy"}}])
        assert index.search().ids == ["a"]
        http.put("/typed/_settings", json={"index.blocks.write": True}).raise_for_status()
        with pytest.raises(EmberlogError, match="can't be written: cluster_block_exception"):
            index.upsert([{"id": "c"}])
        http.put("/foreign").raise_for_status()
        with pytest.raises(EmberlogError, match="foreign was not made by Emberlog"):
            SearchIndex(f"{server.url}/foreign")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("harm", "mend"),
    [
        (("POST", "/_close", None), ("POST", "/_open", None)),
        tuple(("PUT", "/_settings", {"index.blocks.write": value}) for value in (True, False)),
        tuple(("PUT", "/_settings", {"index.mapping.total_fields.limit": value}) for value in (5, 1000)),
    ],
)
def test_an_index_that_takes_nothing_makes_no_bad_rows(server, harm, mend):
    url, batch = f"{server.url}/{uuid.uuid4().hex}", batch_of(pa.table({"id": ["a", "b"]}))

    def change(method, path, body):
        httpx.request(method, url + path, json=body, trust_env=False, timeout=60).raise_for_status()

    with SearchSink(url, key="id", fields="id").open(batch.rows.schema) as write, SearchIndex(url) as index:
        change(*harm)
        with pytest.raises(EmberlogError, match="can't be written"):
            write(batch)
        change(*mend)
        write(batch)
        assert (batch.refused, index.count()) == ({}, 2)
