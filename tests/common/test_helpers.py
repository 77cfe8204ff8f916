import signal
import stat
import threading

import psutil
import pytest

from emberlog import EmberlogError, toolkit
from emberlog_common import logs
from emberlog_common.children import Child
from emberlog_common.files import atomic_file
from tests.support.processes import EMBERLOG
from tests.support.waiting import wait_for


def test_a_failed_write_leaves_the_old_content_and_no_draft(tmp_path):
    toolkit.write_atomically(path := tmp_path / "file", b"old")
    with pytest.raises(TypeError), atomic_file(path) as file:
        file.writelines([b"new", None])
    assert (list(tmp_path.iterdir()), path.read_bytes(), stat.S_IMODE(path.stat().st_mode)) == ([path], b"old", 0o600)


def test_the_earlier_signal_handler_comes_back():
    before, calls = signal.getsignal(signal.SIGINT), []
    with toolkit.stop_requests(lambda: calls.append("stop")) as stop:
        signal.raise_signal(signal.SIGINT)
    assert (stop.is_set(), calls, signal.getsignal(signal.SIGINT)) == (True, ["stop"], before)


def test_a_service_that_ends_starts_again_with_its_present_command_and_leaves_nothing_behind(capsys):
    commands, stop, lines = {"a": ["sh", "-c", "sleep 600 & echo $!; exit 3"]}, threading.Event(), []

    def on_line(name, pid, line):
        lines.append(line)
        commands[name] = ["sh", "-c", "echo second; exec sleep 600"]
        if line == "second":
            stop.set()

    toolkit.supervise(commands, stop, on_line)
    assert lines[1:] == ["second"]
    assert capsys.readouterr().err == "a ended with status 3, and starts again in 0 s\n"
    wait_for(
        lambda: int(lines[0]) not in [p.pid for p in psutil.process_iter(["status"]) if p.info["status"] != "zombie"]
    )


def test_a_service_that_was_never_up_ends_the_others():
    pids = []
    with pytest.raises(EmberlogError, match="the b service did not start"):
        toolkit.supervise(
            {"a": ["sh", "-c", "echo up; exec sleep 600"], "b": ["false"]},
            threading.Event(),
            lambda name, pid, line: pids.append(pid),
        )
    assert not any(map(psutil.pid_exists, pids))


@pytest.mark.parametrize("format", logs.LogFormat)
def test_a_child_s_failure_is_quoted_in_either_log_format(tmp_path, format):
    command = [*EMBERLOG, "broker", f"--log-format={format}", "--override", "node.id=x"]
    child = Child("it", command, tmp_path / "log")
    child.wait_for_exit()
    assert child.output().startswith("{" if format == "json" else "error: ")
    assert child.log_tail().startswith("invalid value 'x' for node.id")
