import contextlib
import logging
import random

from emberlog_broker.server.handler import HANDLERS
from emberlog_broker.server.handlers import register_all
from emberlog_common.kafka.protocol.codec import INT32, REQUEST_HEADER, decode_request, encode_request
from emberlog_common.kafka.protocol.errors import MalformedMessageError
from tests.support.fuzzing import FUZZ_FACTOR
from tests.support.messages import random_message
from tests.support.requests import batch, create, fetch, produce, start_broker, values
from tests.support.wire import Wire

EDGES = [b"\xff\xff\xff\xff\x0f", b"\x7f\xff\xff\xff", b"\xff\xff\xff\xff", b"\x80\x80\x80\x80\x80\x80", b"\0", b"\x80"]
WORDS = ("", "1", "t", "t", "t", "new", "a/b", "retention.ms", "cleanup.policy", "compact", "\x1b[2J", "é" * 16_000)
NUMBERS = (-(2**63), -3, -2, -1, -1, 0, 0, 0, 1, 1, 2, 4, 2**63)
# These may rightly keep a client waiting for other members.
WAITING_APIS = {"join_group", "sync_group"}


def served_versions():
    register_all()
    return [(h.api, v) for _, h in sorted(HANDLERS.items()) for v in range(h.min_version, h.max_version + 1)]


def mutated(frame, rng):
    frame = bytearray(frame)
    for _ in range(rng.randint(1, 3)):
        at = rng.randint(REQUEST_HEADER.size - 2, max(len(frame), REQUEST_HEADER.size))
        patch = rng.choice([rng.randbytes(rng.randint(1, 4)), rng.choice(EDGES)])
        frame[at : at + rng.choice([0, len(patch), len(frame)])] = patch
    return memoryview(frame.ljust(REQUEST_HEADER.size, b"\0"))


def test_the_parser_reads_a_damaged_request_or_calls_it_malformed():
    rng, outcomes = random.Random(2026), {"read": 0, "malformed": 0}
    for api, version in served_versions():
        for _ in range(5 * FUZZ_FACTOR):
            frame = encode_request(api, version, 1, "fuzz", random_message(api.request(version).fields, rng))
            for _ in range(30):
                damaged = mutated(frame[INT32.size :], rng)
                try:
                    decode_request(api, version, damaged)
                    outcomes["read"] += 1
                except MalformedMessageError:
                    outcomes["malformed"] += 1
    assert min(outcomes.values()) > 1000


def test_no_well_formed_nonsense_makes_a_handler_fail(tmp_path, caplog):
    rng = random.Random(2027)
    with start_broker(
        tmp_path, {"offsets.topic.num.partitions": 1, "transaction.state.log.num.partitions": 1}
    ) as broker:
        with Wire(broker.address) as wire:
            create(wire, "bystander", configs={"retention.ms": -1, "cleanup.policy": "delete"})
            produce(wire, "bystander", batch(b"kept"))
        for api, version in served_versions():
            if api.name in WAITING_APIS:
                continue
            with Wire(broker.address) as wire:
                wire.call("metadata", 1, {"topics": [{"name": "t"}]})
                for _ in range(8 * FUZZ_FACTOR):
                    request = random_message(api.request(version).fields, rng, WORDS, NUMBERS)
                    # Neither a long wait nor silence would tell us anything.
                    request |= {"fetch": {"max_wait": 1}, "produce": {"acks": 1}}.get(api.name, {})
                    with contextlib.suppress(ConnectionError):  # the log says why
                        wire.call(api, version, request)
        with Wire(broker.address) as wire:
            assert values(fetch(wire, "bystander", 0)) == [b"kept"]
    unexpected = [r for r in caplog.records if r.levelno >= logging.ERROR or "closing" in r.message]
    assert unexpected == []
