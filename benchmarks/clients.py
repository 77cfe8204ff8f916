"""One broker against Apache Kafka, under the loads that ordinary clients make."""

import re
import selectors
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing
from functools import partial

from benchmarks.load import CLIENTS, load_on, payload
from benchmarks.peers.kafka import run_tool
from benchmarks.results import Comparison, in_turns
from benchmarks.rig import Rig
from benchmarks.servers import KAFKA, Servers
from benchmarks.wire import Connection

_CONNECTIONS = 200
_TOOL_JVM = ("-Xms512m", "-Xmx512m", "-XX:+UseG1GC")  # the heap of the tools' scripts
_TOOL_LOADS = {"100 B": (100, 3_000_000), "1 KiB": (1024, 400_000)}  # a record's bytes, and how many


def clients(rig: Rig) -> Iterator[Comparison]:
    with rig.emberlog() as ours, rig.kafka() as theirs:
        ways = [partial(single_records, each, rig.size(100_000, quick=2000)) for each in (ours, theirs)]
        rates = in_turns(ways, rig.repeats, 2 * rig.warm_ups)
        yield Comparison(f"One record a request, {_CONNECTIONS} connections", "records/s", *rates, KAFKA, "higher", 1)

        for size, (record_bytes, records) in _TOOL_LOADS.items():
            ways = [partial(perf_tools, each, record_bytes, rig.size(records, quick=5000)) for each in (ours, theirs)]
            turns = in_turns(ways, rig.repeats, rig.warm_ups)
            for index, tool in enumerate(("producer", "consumer")):
                sides = ([turn[index] for turn in side] for side in turns)
                yield Comparison(f"kafka-{tool}-perf-test, {size}", "records/s", *sides, KAFKA, "higher", 1)


def single_records(servers: Servers, requests: int) -> float:
    """Each connection sends its next record when the last is acknowledged. Returns the records a second."""
    one = payload(100, batch_bytes=100)
    with servers.topic(CLIENTS) as topic, ExitStack() as stack:
        stack.enter_context(load_on(servers, topic, one))  # waits until every partition is served
        selector = stack.enter_context(selectors.DefaultSelector())
        for number in range(_CONNECTIONS):
            connection = stack.enter_context(closing(Connection(servers.addresses[1], topic)))
            connection.offset_at(0, -1)  # so that the broker has accepted it
            selector.register(connection.socket, selectors.EVENT_READ, (connection, number % CLIENTS))
        started, sent, acknowledged = time.perf_counter(), _CONNECTIONS, 0
        for key in selector.get_map().values():
            connection, partition = key.data
            connection.send_batch(partition, one.batches[0])
        while acknowledged < sent:
            for key, _ in selector.select():
                connection, partition = key.data
                connection.acknowledgement()
                acknowledged += 1
                if sent < requests:
                    connection.send_batch(partition, one.batches[0])
                    sent += 1
        return acknowledged / (time.perf_counter() - started)


def perf_tools(servers: Servers, record_bytes: int, records: int) -> tuple[float, float]:
    """Returns the records a second that Kafka's tools report for writing, and then for reading in a group."""

    def run(tool: str, options: str) -> str:
        common = f"--bootstrap-server {servers.bootstrap} --topic {topic} --num-records {records}"
        return run_tool(f"org.apache.kafka.tools.{tool}", *f"{common} {options}".split(), jvm=_TOOL_JVM)

    with servers.topic(CLIENTS) as topic:
        safely = "--command-property acks=all enable.idempotence=true"
        written = run("ProducerPerformance", f"--record-size {record_bytes} --throughput -1 {safely}")
        read = run("ConsumerPerformance", f"--group {topic}")
    summary = re.search(rf"^{records} records sent, ([\d.]+) records/sec.* 99.9th", written, re.MULTILINE)
    names, figures = (line.split(", ") for line in read.splitlines()[-2:])
    consumed = dict(zip(names, figures, strict=False))
    if not summary or int(consumed.get("data.consumed.in.nMsg", 0)) < records:
        raise RuntimeError(f"Kafka's tools did not move all {records} records:\n{written}\n{read}")
    return float(summary[1]), float(consumed["fetch.nMsg.sec"])
