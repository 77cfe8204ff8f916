import copy
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from emberlog import Table
from emberlog_common.errors import StateError
from emberlog_pipelines.state.clock import LogClock, PartitionTime, RecordPosition, Timed
from emberlog_pipelines.state.map_kernel import PAGE_BYTES, PagedMap
from emberlog_pipelines.state.reading import plain_value
from emberlog_pipelines.state.store import PageMemory


class CountingStore(dict):
    bytes_moved = 0

    def get(self, name):
        self.bytes_moved += len(super().get(name, b""))
        return super().get(name)


def open_map(store, now=0, ttl=None):
    clock = LogClock(store)
    clock.advance([PartitionTime("in", 0, now)])
    return PagedMap(store, "map", clock, ttl)


changes = st.lists(st.tuples(st.integers(0, 60).map(str), st.none() | st.integers(0, 3000).map(bytes)), max_size=30)


@given(st.lists(changes, max_size=6))
def test_it_behaves_as_a_dict_across_batches(batches):
    store, model = {}, {}
    for batch in batches:
        entries = open_map(store)
        for key, value in batch:
            entries.put(key, value)
            model[key] = value
        entries.flush()
    entries = open_map(store)
    assert {key: entries.get(key) for key in model} == model


def test_a_look_up_reads_about_one_page_of_a_large_map():
    store = CountingStore()
    entries = open_map(store)
    for key in range(60_000):
        entries.put(f"customer-{key}", b"12345678")
    entries.flush()
    store.bytes_moved = 0
    assert open_map(store).get("customer-777") == b"12345678"
    assert store.bytes_moved < 3 * PAGE_BYTES < sum(map(len, store.values())) / 50


def test_a_map_whose_entries_expire_stops_growing():
    store, sizes = {}, []
    for minute in range(60):
        now = minute * 60_000
        entries = open_map(store, now, timedelta(minutes=5))
        for key in range(500):
            entries.put(f"{minute:02}-{key}", b"12345678", Timed(RecordPosition("in", 0, 0, now), now))
        entries.flush()
        sizes.append(sum(map(len, store.values())))
    assert sizes[-1] < 1.1 * sizes[10]


def test_pages_are_remembered_only_from_the_batch_that_the_store_holds():
    def batch(memory, store, page=None):
        with memory.batch(store) as buffered:
            seen = buffered.get("page")
            buffered["page"] = page or seen
        return seen

    memory, store = PageMemory(), CountingStore()
    batch(memory, store, b"first" * 99)
    store.bytes_moved = 0
    assert (batch(memory, store), store.bytes_moved < 99) == (b"first" * 99, True)
    batch(memory, dict(store), b"never committed")
    assert batch(memory, store) == b"first" * 99
    batch(PageMemory(), store, b"from another worker")
    assert batch(memory, store) == b"from another worker"


def test_a_page_that_is_cut_short_is_refused():
    store = {}
    entries = open_map(store)
    entries.put("key", b"value")
    entries.flush()
    for size in range(2, len(store["map/0"])):
        with pytest.raises(StateError, match="damaged"):
            open_map(store | {"map/0": store["map/0"][:size]}).get("key")


def test_a_stored_value_is_shown_in_the_types_of_json():
    store, at = {}, datetime(2024, 6, 1, tzinfo=UTC)
    entries = open_map(store)
    entries.put("odd", msgspec.msgpack.encode({b"a": float("inf"), (1, 2): at, 3: [Decimal("1.50"), None]}))
    entries.put("odder", b"\x81\x80\x01")  # its key is a record
    entries.flush()
    shown = {"YQ==": "inf", "[1, 2]": "2024-06-01T00:00:00Z", "3": ["1.50", None]}
    assert (plain_value(store, "map", "odd"), plain_value(store, "map", "missing")) == (shown, None)
    with pytest.raises(StateError, match="can't be shown as JSON"):
        plain_value(store, "map", "odder")


def test_a_later_format_is_refused():
    with pytest.raises(StateError, match="format 2"):
        open_map({"map": b"\2\x90"})


def test_a_table_of_ones_own_is_a_small_dict_that_can_be_copied():
    table = Table[int]()
    table["kept"] = table["gone"] = 1
    del table["gone"]
    copied = copy.deepcopy(table)
    assert (copied.get("kept"), "gone" in copied, copied.setdefault("new", 2), "new" in table) == (1, False, 2, False)
    with pytest.raises(TypeError, match="keys are text"):
        table.get(7)
    with pytest.raises(TypeError, match="not iterable"):
        list(table)
