"""The way out that docs/guide/operations.md gives for a transaction that nobody ends."""

import pytest

from benchmarks.peers.kafka import run_tool
from tests.support.transactions import Stack

pytestmark = pytest.mark.slow


def test_kafkas_tool_aborts_an_open_transaction(tmp_path):
    with Stack(tmp_path) as stack:
        writer = stack.init()
        writer.add("a")
        assert writer.write("a", b"stuck") == 0
        assert not stack.is_settled()
        where = ["--topic", "a", "--partition", 0, "--start-offset", 0]
        run_tool("org.apache.kafka.tools.TransactionsCommand", "--bootstrap-server", stack.address, "abort", *where)
        assert stack.is_settled()
        assert stack.read("a") == []
