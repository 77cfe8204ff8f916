"""Follows docs/guide/security.md with a shell, as a reader would."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from emberlog_broker.security.gate import Gate
from emberlog_broker.security.listener import peer_security
from emberlog_broker.settings.resolution import BrokerSettings
from emberlog_common.children import Child
from emberlog_common.properties import parse_properties
from tests.manual.blocks import blocks_for
from tests.support.waiting import free_port

pytestmark = pytest.mark.slow


def test_a_secured_broker_from_nothing(request, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}:{os.environ['PATH']}")
    port = str(free_port())
    blocks = [text.replace("9093", port) for text in blocks_for(request.node.name)]
    certificates, broker_file, start, admin_file, first_steps, more_acls, cluster_file = blocks

    def shell(script, stdin="PASSWORD\n"):
        done = subprocess.run(["bash", "-ec", script], input=stdin, capture_output=True, text=True, timeout=200)
        assert done.returncode == 0, done.stderr
        return done.stdout

    shell(certificates)
    Path("broker.properties").write_text(broker_file)
    Path("admin.properties").write_text(admin_file)
    first_user, serve = start.splitlines()
    shell(first_user)
    broker = Child("the broker", serve.split(), tmp_path / "broker.log")
    try:
        broker.wait_until(lambda: "is listening" in broker.output())
        assert re.search(r"User:shop +allow +write +topic +payments", shell(first_steps + more_acls))
        assert shutil.which("kcat"), "kcat is needed: apt install kcat"
        Path("shop.properties").write_text(admin_file.replace("admin", "shop"))
        kcat = "kcat -F shop.properties -t payments"  # its librdkafka may be from before SCRAM's nonce was mended
        assert shell(f"{kcat} -P && {kcat} -C -e", stdin="paid\n") == "paid\n"
    finally:
        broker.stop()
    assert "PASSWORD" not in broker.output()
    settings = BrokerSettings(parse_properties(broker_file + cluster_file))
    assert Gate(settings, ["SASL_SSL"]).authorizer
    assert (settings.without_effect, peer_security(settings, "SASL_SSL").login.user) == ([], "broker")
