import re
import resource
import signal
import subprocess
import sys
from contextlib import contextmanager

import pytest

from emberlog_common.errors import EmberlogError
from tests.support.requests import batch, create, describe, fetch, produce, start_broker, values
from tests.support.wire import Wire

KAFKA_STYLE_PROPERTIES = """
process.roles=broker,controller
node.id=7
controller.quorum.bootstrap.servers=localhost:9093
listeners=PLAINTEXT://127.0.0.1:0,CONTROLLER://127.0.0.1:9093
inter.broker.listener.name=PLAINTEXT
advertised.listeners=PLAINTEXT://localhost:0,CONTROLLER://localhost:9093
controller.listener.names=CONTROLLER
listener.security.protocol.map=CONTROLLER:PLAINTEXT,PLAINTEXT:PLAINTEXT,SSL:SSL,SASL_SSL:SASL_SSL
num.network.threads=3
num.io.threads=8
socket.send.buffer.bytes=102400
log.dirs=overridden
num.partitions=3
log.retention.hours=168
log.retension.bytes=5
"""


def command(*arguments):
    return [sys.executable, "-m", "emberlog", "broker", *map(str, arguments)]


@contextmanager
def broker_process(path, *arguments, **options):
    overrides = ["--override", f"log.dirs={path}"]
    overrides += [] if arguments else ["--override", "listeners=PLAINTEXT://127.0.0.1:0"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command(*arguments, *overrides), **pipes, **options) as process:
        try:
            process.address = re.search(r"listening on (\S+),", process.stdout.readline())[1]
            yield process
        finally:
            process.kill()


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_a_kafka_properties_file_loads_and_a_signal_stops_the_broker_cleanly(tmp_path, stop):
    (tmp_path / "server.properties").write_text(KAFKA_STYLE_PROPERTIES)
    with broker_process(tmp_path / "data", tmp_path / "server.properties") as process, Wire(process.address) as wire:
        assert [p.leader_id for p in describe(wire, "t", auto_create=True).partitions] == [7, 7, 7]
        produce(wire, "t", batch(b"kept"))
        process.send_signal(stop)
        log = process.communicate(timeout=60)[1]
    assert (process.returncode, "Traceback" in log) == (0, False)
    assert re.findall(r"'(\S+)' has no effect", log) == [
        "process.roles",
        "controller.quorum.bootstrap.servers",
        "num.network.threads",
        "log.retension.bytes",
        "CONTROLLER",
    ]
    assert "did you mean log.retention.bytes?" in log
    with start_broker(tmp_path / "data", {"node.id": 7}) as broker, Wire(broker.address) as wire:
        assert broker.broker.directory.was_clean
        assert values(fetch(wire, "t", 0)) == [b"kept"]


def test_a_busy_port_and_a_locked_directory_are_raised_on_entering(tmp_path):
    with start_broker(tmp_path / "a") as first:
        same_port = start_broker(tmp_path / "b", {"listeners": f"PLAINTEXT://{first.address}"})
        with pytest.raises(EmberlogError, match=f"{first.address}: the port is already in use"), same_port:
            pass
        with pytest.raises(EmberlogError, match=str(tmp_path / "a")), start_broker(tmp_path / "a"):
            pass
    assert not (tmp_path / "b").exists()
    with start_broker(tmp_path / "a", {"listeners": f"PLAINTEXT://{first.address}"}) as again:
        assert again.address == first.address


def test_mistakes_on_the_command_line_are_one_line(tmp_path, broker):
    def run(*arguments):
        return subprocess.run(command(*arguments), capture_output=True, text=True, cwd=tmp_path, timeout=60)

    busy, missing = run("--override", f"listeners=PLAINTEXT://{broker.address}"), run("missing.properties")
    assert (busy.returncode, busy.stderr) == (
        1,
        f"error: cannot listen on {broker.address}: the port is already in use\n",
    )
    assert (missing.returncode, missing.stderr) == (
        1,
        "error: cannot read missing.properties: No such file or directory\n",
    )
    wrong_call = run("--override", "novalue")
    assert (wrong_call.returncode, "expected KEY=VALUE" in wrong_call.stderr) == (2, True)


@pytest.mark.slow
def test_5000_partitions_work_under_1024_descriptors(tmp_path):
    def limit_descriptors():
        resource.setrlimit(resource.RLIMIT_NOFILE, (1024, 1024))

    def read_all(wire):
        wanted = [{"partition": index, "partition_max_bytes": 1 << 20} for index in range(5000)]
        response = wire.call("fetch", 12, {"topics": [{"topic": "wide", "partitions": wanted}]})
        return [values(answer) for answer in response.responses[0].partitions]

    expected = [[b"%d" % index * 100] for index in range(5000)]
    with broker_process(tmp_path, preexec_fn=limit_descriptors) as process, Wire(process.address) as wire:
        create(wire, "wide", 5000)
        data = [{"index": index, "records": batch(*expected[index])} for index in range(5000)]
        response = wire.call("produce", 9, {"acks": -1, "topic_data": [{"name": "wide", "partition_data": data}]})
        assert {answer.error_code for answer in response.responses[0].partition_responses} == {0}
        crowd = [Wire(process.address) for _ in range(600)]
        assert crowd[-1].is_closed()
        assert read_all(wire) == expected
        for member in crowd:
            member.socket.close()
    for _after in ("kill", "clean stop"):
        with broker_process(tmp_path, preexec_fn=limit_descriptors) as process, Wire(process.address) as wire:
            assert read_all(wire) == expected
            process.terminate()
            assert (process.communicate(timeout=200)[1], process.returncode) == ("", 0)
