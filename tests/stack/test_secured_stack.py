"""`emberlog up` with its console, metrics, TLS and logins, and the modes of what it writes."""

import os
import re
import socket
import ssl
import time
from contextlib import contextmanager

import httpx
import pytest

from emberlog import EmberlogError, LocalStack, Serving
from emberlog.stack.local import Ports, ServedStack
from emberlog_common.kafka.records.record import Record, build_batch
from tests.support.commands import Commands
from tests.support.processes import EMBERLOG, Family
from tests.support.requests import batch, create, produce, start_broker
from tests.support.scraping import Scrape, get
from tests.support.secured import Authority
from tests.support.waiting import wait_for
from tests.support.wire import Wire

ANN, BOB = ("ann", "secret-of-ann"), ("bob", "secret-of-bob")


@pytest.fixture(autouse=True)
def careless(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    before = os.umask(0)
    yield
    os.umask(before)


def open_to_others(folder):
    return [str(path) for path in (folder, *folder.rglob("*")) if path.stat().st_mode & 0o077]


@contextmanager
def up(folder, *options):
    ports = [f"--{name}port=0" for name in ("", "registry-", "console-", "metrics-")]
    with Family([*EMBERLOG, "up", *ports, *options], folder) as family:
        wait_for(lambda: "Ready" in family.output or family.process.poll() is not None, 180)
        assert "Ready" in family.output, family.output
        yield family, dict(re.findall(r"^(\w+) +(.+)$", family.output, re.MULTILINE))
        family.press_ctrl_c()
        family.finish()


@pytest.mark.parametrize("brokers", [1, pytest.param(2, marks=pytest.mark.slow)])
def test_one_command_secures_every_door(tmp_path, monkeypatch, brokers):
    def log_in(user, password):
        lines = f"sasl.username={user}\nsasl.password={password}\nbasic.auth.credentials.source=SASL_INHERIT\n"
        file = tmp_path / f"{user}-{password}.properties"
        file.write_text(f"security.protocol=SASL_SSL\nsasl.mechanism=SCRAM-SHA-512\nssl.ca.location=ca.pem\n{lines}")
        monkeypatch.setenv("EMBERLOG_CLIENT_CONFIG", str(file))

    authority = Authority(tmp_path)
    key, mark, chain = authority.keystore("server").read_text().partition("-----BEGIN CERTIFICATE")
    (tmp_path / "server.key").write_text(key)
    (tmp_path / "server.pem").write_text(mark + chain)
    Commands("").run("passwd", "users.json", ANN[0], stdin=ANN[1])
    flags = ["--tls-cert", "server.pem", "--tls-key", "server.key", "--credentials", "users.json", "--admin", "ann"]
    with (
        up(tmp_path, *flags, "--brokers", brokers) as (family, said),
        httpx.Client(verify=ssl.create_default_context(cafile=authority.ca_file), timeout=60) as http,
    ):
        commands, metrics = Commands(said["Broker"]), said["Metrics"].split(",")
        commands.run("passwd", "users.json", BOB[0], stdin=BOB[1])
        assert len(metrics) == brokers
        for url, for_bob in (
            (f"{said['Registry']}/subjects", 200),
            (said["Console"], 403),
            *((m, 200) for m in metrics),
        ):
            assert [http.get(url, auth=auth).status_code for auth in (None, BOB, ANN)] == [401, for_bob, 200]
        assert http.get(f"{said['Console']}/ready", auth=ANN).json() == {"status": "ready"}

        assert "TLS" in commands.failure("topic", "list")
        log_in("ann", "wrong")
        assert "password" in commands.failure("topic", "list")
        log_in(*ANN)
        commands.run("topic", "create", "t")
        commands.run("produce", "t", stdin="a\nb\n")
        assert commands.json("schema", "list", "--registry-url", said["Registry"]) == []
        commands.run("acl", "allow", "bob", "-o", "read", "--topic", "t")
        commands.run("user", "create", "_stack", stdin="guessed")
        log_in("_stack", "guessed")
        assert "authoriz" in commands.failure("topic", "create", "u").lower()
        log_in(*BOB)
        assert "authoriz" in commands.failure("topic", "create", "u").lower()
        scrapes = [Scrape(url.removesuffix("/metrics"), http, auth=ANN) for url in metrics]
        assert sum(scrape("broker_records_in_total", topic="t") or 0 for scrape in scrapes) == 2
        assert not re.search(r"password|jaas", " ".join(family.commands()))
    assert "WARNING" not in family.output.partition("Ready")[0]
    assert open_to_others(tmp_path / "emberlog-data") == []
    if brokers > 1:  # their own warnings go to files
        with up(tmp_path) as (family, _):
            assert "every client may do everything" in family.output


def test_a_mistake_in_the_security_flags_starts_nothing(tmp_path):
    Commands("").run("passwd", "users.json", "ann", stdin="x")
    for serving, admins, cause in (
        (Serving(), ["ann"], "--admin needs --credentials"),
        (Serving(credentials="users.json"), ["bob"], "has no user bob"),
        (Serving(tls_cert="users.json"), [], "expected a PEM certificate"),
    ):
        with (
            pytest.raises(EmberlogError, match=cause),
            ServedStack(tmp_path / "data", Ports(0, 0, 0, 0), 3, serving, admins),
        ):
            pass
    assert not (tmp_path / "data").exists()


def test_a_used_directory_and_its_backup_are_private_whatever_the_umask(tmp_path):
    (data := tmp_path / "data").mkdir()
    eager = {"log.cleaner.backoff.ms": 10, "offsets.topic.num.partitions": 1}
    with start_broker(data, eager) as running, Wire(running.address) as wire:
        create(wire, "t", configs={"cleanup.policy": "compact", "segment.ms": 1, "min.cleanable.dirty.ratio": 0})
        log = running.broker.directory.logs["t", 0]
        wait_for(lambda: produce(wire, "t", keyed()).error_code or log.cleaned_offset)
        assert log.cleaned_offset > 0
        wire.call("find_coordinator", 3, {"key": "g"})
        wire.call("init_producer_id", 2, {"transactional_id": None})
        commands = Commands(running.address)
        commands.run("backup", "backups/monday")
    commands.run("restore", "backups/monday", "--data-dir", "restored")
    with LocalStack(tmp_path / "restored"):
        pass
    assert [open_to_others(tmp_path / name) for name in ("data", "backups", "restored")] == [[], [], []]


def test_a_folder_that_holds_other_files_keeps_its_mode(tmp_path):
    (shared := tmp_path / "shared").mkdir(0o755)
    (shared / "notes").write_text("")
    with start_broker(shared, {}) as running, Wire(running.address) as wire:
        create(wire, "t")
        produce(wire, "t", batch(b"a"))
    assert open_to_others(shared) == [str(shared), str(shared / "notes")]


def keyed():
    now = time.time_ns() // 1_000_000
    return build_batch([Record(0, now, b"key", b"value")])


def test_a_usual_port_that_is_taken_gives_way_unless_it_was_asked_for(tmp_path, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        for usual in ("CONSOLE_PORT", "METRICS_PORT"):
            monkeypatch.setattr(f"emberlog.stack.local.{usual}", port)
        with ServedStack(tmp_path / "data", Ports(0, 0, None, None), None, Serving(), ()) as stack:
            assert [get(url).status_code for url in (stack.console_url, *stack.metrics_urls)] == [200, 200]
        with pytest.raises(EmberlogError, match=r"the metrics listener can't listen .* in use"):
            ServedStack(tmp_path / "data", Ports(0, 0, None, port), None, Serving(), ()).__enter__()


def test_a_secret_is_refused_as_an_argument():
    refused = Commands("").attempt("broker", "--override", "ssl.key.password=hunter2")
    assert (refused.code, "is a secret" in refused.error, "hunter2" in refused.error) == (2, True, False)
