"""A store that is down, slow or damaged costs no record in silence, and holds up nobody else."""

import asyncio
import json
import random
import shutil
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from emberlog_broker.remote.store import ObjectStore, RemoteError
from emberlog_common.errors import EmberlogError
from emberlog_common.kafka.client.reading import EARLIEST
from emberlog_common.kafka.protocol.errors import ErrorCode
from tests.support import source
from tests.support.commands import Commands
from tests.support.disks import DAMAGE
from tests.support.requests import batch, fetch, fetch_request, fetched, list_offset, produce, values
from tests.support.scraping import Scrape
from tests.support.tiering import TURNED_OFF, TieredStack, local_start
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
        try:
            mixed = filled.wire.call("fetch", 12, both).responses
            both["topics"][1:] = fetch_request("b", 9)["topics"]
            refused = filled.wire.call("fetch", 12, both).responses[1].partitions[0]
        finally:
            answers.set()
        assert refused.error_code == ErrorCode.offset_out_of_range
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


def test_retention_that_stops_at_a_lost_index_says_so_and_goes_on_after_a_trim(filled, caplog):
    filled.objects("*.json")[1].unlink()
    filled.configure({"retention.bytes": 0})
    wait_for(lambda: "retention stops at offsets 5 to 9" in caplog.text)
    assert list_offset(filled.wire, "a", EARLIEST).offset == 5
    Commands(filled.address).run("topic", "trim", "a", "--before", 10)
    wait_for(lambda: list_offset(filled.wire, "a", EARLIEST).offset >= 20)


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


def refuse(monkeypatch, call):
    def refused(*_):
        raise RemoteError("access is denied")

    monkeypatch.setattr(ObjectStore, call, refused)


def test_tiering_can_be_turned_off_when_the_store_has_gone_for_good(filled, monkeypatch):
    refuse(monkeypatch, "names")
    wait_for(lambda: filled.server.broker.remote.failing)
    filled.configure(TURNED_OFF)
    wait_for(lambda: list_offset(filled.wire, "a", EARLIEST).offset == 20)


def test_a_store_that_refuses_deletions_still_takes_uploads(filled, monkeypatch):
    refuse(monkeypatch, "delete")
    wait_for(lambda: filled.server.broker.remote.failing)
    filled.fill(5)
    filled.wait_until_remote(25)


@pytest.mark.parametrize("is_deleted", [False, True])
def test_a_first_upload_that_never_counted_goes_when_tiering_is_turned_off(stack, monkeypatch, is_deleted):
    refuse(monkeypatch, "get")
    stack.fill(6)
    wait_for(stack.objects)
    stack.configure(TURNED_OFF)
    if is_deleted:
        stack.wire.call("delete_topics", 5, {"topic_names": ["a"], "timeout": 60_000})
    wait_for(lambda: not stack.objects())


def test_a_loss_of_power_cannot_undo_a_commit_that_the_store_shows(stack):
    writer = stack.init()
    assert (writer.add("a"), writer.write("a", b"in doubt")) == ([0], 0)
    stack.fill(6)
    log = stack.server.broker.directory.logs["a", 0]
    wait_for(lambda: log.flushed_offset and not log.has_rolled)
    assert writer.end(True) == 0
    stack.wait_until_remote(5)
    assert log.flushed_offset == log.log_end_offset == 8


def test_offsets_that_the_store_has_are_never_given_out_again(stack):
    stack.configure({"local.retention.bytes": -1})
    stack.fill(11)
    wait_for(lambda: stack.server.broker.directory.logs["a", 0].archived_offset == 10)
    stack.__exit__()
    for path in [*stack.path.glob("*-checkpoint*"), *stack.path.glob("a-0/*")]:  # as in an older copy of them
        if path.name != "partition.metadata":
            path.unlink()
    stack.start()
    assert produce(stack.wire, "a", batch(b"new")).base_offset == 10
    assert stack.read("a") == [*stack.written[:10], b"new"]


def test_offsets_given_up_on_the_disk_come_back_from_the_store(stack):
    stack.configure({"local.retention.bytes": -1})
    stack.fill(8)
    wait_for(lambda: stack.server.broker.directory.logs["a", 0].archived_offset == 5)
    stack.__exit__()
    shutil.rmtree(stack.path / "a-0")
    Commands("").run("give-up", stack.path / "a-0", "--offsets", "0-7")
    stack.start()
    stack.configure({"local.retention.ms": 0})
    stack.wait_until_remote(8)
    assert stack.read("a") == stack.written[:5]


def test_an_error_leaves_out_the_token_that_the_store_repeats(monkeypatch):
    class Refusing(BaseHTTPRequestHandler):
        def do_GET(self):
            token = self.headers["x-amz-security-token"]
            self.send_response(400)
            self.end_headers()
            self.wfile.write(f"<Error><Message>It is invalid.</Message><Token-0>{token}</Token-0></Error>".encode())

    with HTTPServer(("127.0.0.1", 0), Refusing) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("AWS_ALLOW_HTTP", "true")
        for name in ("ACCESS_KEY_ID", "SECRET_ACCESS_KEY", "SESSION_TOKEN"):
            monkeypatch.setenv(f"AWS_{name}", "hush")
        with pytest.raises(RemoteError, match="It is invalid") as refusal:
            asyncio.run(ObjectStore("s3://bucket").get("object"))
    assert "hush" not in str(refusal.value)
