"""A broker's death ends its session at once, and nothing short of death does. No session here expires in time."""

import signal
import subprocess

import psutil
import pytest

from emberlog_broker.metadata.zookeeper.companion import close_session
from tests.support.cluster import Cluster, lasting_port
from tests.support.requests import batch, fetch, produce, try_create, values
from tests.support.waiting import wait_for
from tests.support.wire import Wire

SESSION_MS = 600_000


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def companions(pid=None):
    living = (child for child in psutil.Process(pid).children() if not has_ended(child))
    return {child for child in living if "emberlog-companion" in child.cmdline()}


def write(member, index, value):
    with Wire(member.address) as wire:
        wait_for(lambda: produce(wire, "t", batch(value), partition=index).error_code == 0)
        return values(fetch(wire, "t", 0, partition=index))


@pytest.mark.slow
def test_a_killed_leader_and_controller_is_replaced_while_a_paused_leader_keeps_its_place(tmp_path, zookeeper):
    settings = {"zookeeper.session.timeout.ms": SESSION_MS, "min.insync.replicas": 1}
    with Cluster(tmp_path, settings=settings, zookeeper=zookeeper, chroot="/companions") as cluster:
        killed = cluster.controller()
        paused, survivor = (member for member in cluster if member is not killed)
        assignments = [
            {"partition_index": index, "broker_ids": [leader.node_id, survivor.node_id]}
            for index, leader in enumerate((killed, paused))
        ]
        with Wire(survivor.address) as wire:
            assert try_create(wire, "t", -1, assignments=assignments).error_code == 0
        write(killed, 0, b"before")
        write(paused, 1, b"before")
        left_behind = [companions(member.child.process.pid).pop() for member in (killed, paused)]

        paused.pause()
        for number in (signal.SIGHUP, signal.SIGINT, signal.SIGTERM, signal.SIGSTOP, signal.SIGCONT):
            left_behind[1].send_signal(number)
        killed.kill()  # with its whole process group
        assert write(survivor, 0, b"after") == [b"before", b"after"]
        assert cluster.controller() is survivor
        assert cluster.partition("t", 1).leader_id == paused.node_id

        paused.child.process.kill()
        assert write(survivor, 1, b"after") == [b"before", b"after"]
        wait_for(lambda: all(map(has_ended, left_behind)))


def test_the_companion_closes_the_latest_session(brokers, zookeeper):
    brokers.start(1, settings={"zookeeper.auth.username": "brokers", "zookeeper.auth.password": "secret"})
    link = brokers[1].broker.controller._zookeeper

    def next_session(earlier):
        return wait_for(lambda: (session := link._client.client_id) != earlier and session)

    first = next_session(None)
    close_session([f"127.0.0.1:{lasting_port()}", zookeeper.address], SESSION_MS, *first)  # one server is down
    second = next_session(first)
    link._client.exists("/")  # any answer comes after the companion was told
    companion, link._companion = link._companion, None
    companion._pipe.close()  # as the kernel would
    next_session(second)
    companion.dismiss()


def test_a_stop_leaves_no_companion_and_a_broker_runs_without_one(brokers, monkeypatch, caplog):
    def no_shell(*_, **__):
        raise FileNotFoundError("/bin/sh")

    others = companions()
    brokers.start(1)
    (companion,) = companions() - others
    brokers.stop(1)
    assert not companion.is_running()
    monkeypatch.setattr(subprocess, "Popen", no_shell)
    brokers.start(1)
    assert "failover takes a session timeout" in caplog.text
