"""`emberlog up --brokers` and `emberlog cluster`, as a user runs them."""

import os
import re
import signal
import socket
import subprocess
import sys
from contextlib import contextmanager
from typing import NamedTuple

import pytest

from emberlog_common.kafka.connection import Connection
from emberlog_registry.client import RegistryClient
from tests.support.cluster import lasting_port
from tests.support.commands import Commands
from tests.support.waiting import wait_for


class Up(NamedTuple):
    process: subprocess.Popen
    commands: Commands
    registry: RegistryClient
    children: dict[str, int]


def command(data, *options):
    return [sys.executable, "-m", "emberlog", "up", "--data-dir", data, "--registry-port", "0", *map(str, options)]


@contextmanager
def up(data, *options):
    with subprocess.Popen(command(data, *options), stdout=subprocess.PIPE, text=True) as process:
        try:
            said = {}
            while "Ready." not in said:
                word, _, rest = process.stdout.readline().partition(" ")
                assert word, "it ended before it was ready"
                said[word] = rest.strip()
            children = {name: int(pid) for name, pid in re.findall(r"(\w[\w ]*): (\d+)", said.get("Processes", ""))}
            yield Up(
                process, Commands(said["Broker"]), RegistryClient(Connection(registry_url=said["Registry"])), children
            )
            if process.poll() is None:
                process.terminate()
                assert process.wait(120) == 0
        finally:
            process.kill()


def refusal(data, *options):
    done = subprocess.run(command(data, *options), capture_output=True, text=True, timeout=120)
    assert (done.returncode, done.stderr.count("\n")) == (1, 1), done.stderr
    return done.stderr


def alive(pids):
    states = subprocess.run(["ps", "-o", "stat=", "-p", ",".join(map(str, pids))], capture_output=True, text=True)
    return [state for state in states.stdout.split() if not state.startswith("Z")]


def test_a_single_broker_is_a_healthy_cluster_of_one(broker):
    commands = Commands(broker.address)
    status = commands.json("cluster", "status")
    assert (status["healthy"], [one["address"] for one in status["brokers"]]) == (True, [broker.address])
    assert commands.json("cluster", "rebalance") == []
    assert "no broker 9" in commands.failure("cluster", "drain", 9)
    assert "does not exist" in commands.failure("cluster", "rebalance", "--topic", "missing")


def test_a_port_in_use_is_refused_before_anything_starts(tmp_path):
    with socket.create_server(("127.0.0.1", lasting_port())) as taken:
        port = taken.getsockname()[1]
        assert "cannot listen on 127.0.0.1:" in refusal(tmp_path, "--brokers", 2, "--port", port - 1)
    assert [path.name for path in (tmp_path / "cluster").iterdir()] == [".lock"]


@pytest.mark.slow
def test_one_brokers_directory_grows_into_a_cluster(tmp_path):
    lines, port = "".join(f"{number}\n" for number in range(100)), lasting_port()

    def assert_intact(stack):
        assert stack.commands.run("consume", "t", "--offset", "start", "--num", 100).split() == lines.split()
        assert stack.registry.latest("t-value").id == schema_id

    with up(tmp_path, "--port", 0) as one:
        one.commands.run("topic", "create", "t", "--partitions", 1)
        one.commands.run("produce", "t", stdin=lines)
        schema_id = one.registry.register("t-value", '"string"')
    with up(tmp_path, "--brokers", 3, "--port", port) as three:
        status = three.commands.json("cluster", "status", "--wait", 60)
        assert [broker["address"] for broker in status["brokers"]] == [f"127.0.0.1:{port + n}" for n in range(3)]
        assert {broker["replicas"] for broker in status["brokers"]} == {status["partitions"]}
        assert "in use" in refusal(tmp_path, "--port", 0)
        os.kill(three.children["broker 1"], signal.SIGKILL)
        assert not three.commands.json("cluster", "status")["healthy"]
        assert_intact(three)
        assert three.registry.register("u-value", '"long"') > schema_id
        assert "not healthy" in three.commands.failure("cluster", "status", "--wait", 0)
        assert "broker 1 is down" in three.commands.failure("cluster", "rebalance")
        three.process.kill()
        three.process.wait()
        wait_for(lambda: not alive(three.children.values()))
    assert "a cluster of 3 brokers" in refusal(tmp_path, "--brokers", 1)
    with up(tmp_path, "--port", port) as again:
        assert len(again.commands.json("cluster", "status", "--wait", 60)["brokers"]) == 3
        assert_intact(again)
    assert not alive(again.children.values())
