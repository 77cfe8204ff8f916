"""A store that is down, slow or damaged costs no record in silence, and holds up nobody else."""

import asyncio
import json
import random
import threading

import pytest

from emberlog_broker.remote.store import ObjectStore
from emberlog_common.errors import EmberlogError
from emberlog_common.kafka.protocol.errors import ErrorCode
from tests.support import source
from tests.support.commands import Commands
from tests.support.disks import DAMAGE
from tests.support.requests import batch, fetch, fetch_request, fetched, list_offset, produce, values
from tests.support.scraping import Scrape
from tests.support.tiering import TieredStack, local_start
from tests.support.waiting import wait_for
from tests.support.wire import Wire


def test_while_the_store_is_down_writes_go_on_and_segments_stay(tmp_path, caplog):
    with TieredStack(tmp_path, settings={"metrics.listener": "127.0.0.1:0"}) as stack:

        def metric(name):
            return Scrape(stack.server.broker.meter.url)(f"broker_remote_{name}")

        stack.store.rmdir()
        stack.fill(21)
        wait_for(lambda: metric("errors_total") > 20)
        assert (metric("failing_partitions"), metric("waiting_bytes"), local_start(stack.wire, "a")) == (1, 3400, 0)
        assert caplog.text.count("tiering a-0 fails, and its segments stay on the disk") == 1
        stack.store.mkdir()
        stack.wait_until_remote(20)
        assert [metric(name) for name in ("failing_partitions", "waiting_bytes", "uploaded_bytes_total")] == [
            0,
            0,
            3400,
        ]
        assert stack.read("a") == stack.written


def test_a_slow_store_holds_up_no_other_partition(filled, monkeypatch):
    answers, get = threading.Event(), ObjectStore.get

    async def slow_get(*arguments):
        await asyncio.to_thread(answers.wait)
        return await get(*arguments)

    monkeypatch.setattr(ObjectStore, "get", slow_get)
    both = fetch_request("a", 0)
    both["topics"] += fetch_request("b", 0)["topics"]
    with Wire(filled.address) as waiting:
        waiting.send("fetch", 12, fetch_request("a", 0, max_wait=0))
        produce(filled.wire, "b", batch(b"fresh"))
        mixed = filled.wire.call("fetch", 12, both).responses
        answers.set()
        assert [values(topic.partitions[0]) for topic in mixed] == [[], [b"fresh"]]
        assert values(fetched(waiting.receive())) == filled.written[:5]


@pytest.mark.parametrize("kind", ["log", "json"])
@pytest.mark.parametrize("harm", DAMAGE)
def test_a_damaged_object_is_an_error_with_its_offsets(filled, caplog, kind, harm):
    victim = filled.objects(f"*.{kind}")[1]
    sound = victim.read_bytes()
    DAMAGE[harm](victim, random.Random(20))
    answers = [fetch(filled.wire, "a", offset) for offset in (0, 5, 9, 10)]
    assert [answer.error_code for answer in answers] == [0, *[ErrorCode.kafka_storage_error] * 2, 0]
    assert "offsets 5 to 9 of a-0 can't be read" in caplog.text
    filled.__exit__()
    (finding,) = json.loads(Commands("").attempt("verify", filled.path, "--json").data)
    assert (finding["partition"], finding["first_offset"], finding["last_offset"]) == ("a-0", 5, 9)
    victim.write_bytes(sound)
    assert "is sound" in Commands("").run("verify", filled.path)


def test_a_search_and_a_task_fail_on_a_lost_object_until_it_is_back(filled):
    victim = filled.objects("*.log")[0]
    aside = victim.rename(filled.path / "aside")
    assert list_offset(filled.wire, "a", 0).error_code == ErrorCode.kafka_storage_error
    with pytest.raises(EmberlogError, match=r"a-0: .* from offset 0"):
        source.read(filled.address, subscribe="a", **{"kafka.default.api.timeout.ms": 100})
    aside.rename(victim)
    wait_for(lambda: list_offset(filled.wire, "a", 0).offset == 0)


@pytest.mark.parametrize("change", ["off", "elsewhere"])
def test_a_broker_that_lacks_the_store_keeps_its_segments_and_says_so(filled, tmp_path, caplog, change):
    (other := tmp_path / "other").mkdir()
    right = dict(filled.settings)
    filled.settings |= {
        "off": {"remote.log.storage.system.enable": "false"},
        "elsewhere": {"remote.log.storage.url": other.as_uri()},
    }[change]
    filled.restart()
    filled.fill(10)
    wait_for(
        lambda: {"off": "these topics are tiered: a", "elsewhere": "has none of offsets 0 to 19"}[change] in caplog.text
    )
    assert (fetch(filled.wire, "a", 0).error_code, local_start(filled.wire, "a")) == (ErrorCode.kafka_storage_error, 20)
    filled.settings = right
    filled.restart()
    filled.wait_until_remote(30)
    assert filled.read("a") == filled.written
