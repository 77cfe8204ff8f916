"""A write whose coordinator takes time to answer, as one on another broker does."""

import pytest

from emberlog_broker.transactions.admission import Admission
from emberlog_broker.transactions.coordinator import TransactionCoordinator
from emberlog_common.kafka.protocol.errors import ErrorCode, ProtocolError


@pytest.fixture(autouse=True)
def distant_coordinator(monkeypatch):
    monkeypatch.setattr(TransactionCoordinator, "answers_at_once", lambda *_: False)


def test_a_marker_that_overtakes_the_coordinators_answer_voids_it(stack, monkeypatch):
    ask = Admission.ask

    async def answer_late(self, name, producer, targets, *, joins):
        await ask(self, name, producer, targets, joins=joins)
        await self.coordinator.end_transaction(name, producer, False, bumps=False)

    writer = stack.init()
    writer.add("a")
    with monkeypatch.context() as patch:
        patch.setattr(Admission, "ask", answer_late)
        assert writer.write("a", b"late") == ErrorCode.not_enough_replicas
    assert writer.write("a", b"late") == ErrorCode.invalid_txn_state
    assert stack.is_settled()


def test_only_a_transactions_first_write_needs_the_coordinator(stack, monkeypatch):
    async def no_answer(*_, **__):
        raise ProtocolError(ErrorCode.network_exception)

    writer = stack.init()
    writer.add("a", "b")
    assert writer.write("a", b"first") == 0
    monkeypatch.setattr(Admission, "ask", no_answer)
    assert writer.write("a", b"second") == 0
    assert writer.write("b", b"first") == ErrorCode.not_enough_replicas
    assert writer.end(committed=True) == 0
    assert (stack.read("a"), stack.read("b")) == ([b"first", b"second"], [])
