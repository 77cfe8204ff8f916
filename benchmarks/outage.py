"""How long writes to a partition stand still when its leader is stopped, or killed, against Apache Kafka.

After a kill, Kafka waits out a session timeout of 9 s. Here the broker's companion process closes the session.
"""

import signal
import time
from collections.abc import Iterator
from functools import partial
from itertools import pairwise

from confluent_kafka import Producer

from benchmarks.results import Comparison, in_turns
from benchmarks.rig import Rig
from benchmarks.servers import EAGER_CLIENT, KAFKA, Servers, wait_for

_TOPIC = "outage"
_SETTLING_SECONDS = 1.5
# The target after a kill is under 2 s, as a share of Kafka's 9 s.
_ENDINGS = (("a controlled stop", signal.SIGTERM, 1), ("kill -9", signal.SIGKILL, 0.2))
_PRODUCER = EAGER_CLIENT | {"topic.metadata.refresh.interval.ms": 100, "enable.idempotence": True, "linger.ms": 0}


def outage(rig: Rig) -> Iterator[Comparison]:
    with rig.emberlog(3) as ours, rig.kafka(3) as theirs:
        for servers in (ours, theirs):
            servers.create(_TOPIC, 1)
        for name, number, target in _ENDINGS:
            seconds = in_turns([partial(_longest_wait, each, number) for each in (ours, theirs)], rig.repeats, 0)
            yield Comparison(f"Write outage after {name}", "s", *seconds, KAFKA, "lower", target)


def _longest_wait(servers: Servers, number: signal.Signals) -> float:
    """For an acknowledgement, with one write in flight, until the leader is gone and writes flow. Then it is back."""
    producer, acknowledged = Producer(_PRODUCER | {"bootstrap.servers": servers.bootstrap}), list[float]()

    def delivered(error: object, _: object) -> None:
        if error:
            raise RuntimeError(f"a write failed: {error}")
        acknowledged.append(time.monotonic())

    def write() -> None:
        producer.produce(_TOPIC, b"x" * 100, partition=0, on_delivery=delivered)
        producer.flush()
        time.sleep(0.002)

    for _ in range(200):
        write()
    del acknowledged[:-1]
    (partition,) = wait_for(partial(servers.in_sync, _TOPIC), "the replicas")
    leader = servers.brokers[partition.leader].process
    leader.send_signal(number)
    while leader.poll() is None:
        write()
    write()
    settled = time.monotonic() + _SETTLING_SECONDS
    while time.monotonic() < settled:
        write()
    servers.start(partition.leader)
    servers.wait_until_listening()
    wait_for(partial(servers.in_sync, _TOPIC), "the replicas")
    return max(later - earlier for earlier, later in pairwise(acknowledged))
