"""A broker that can be restarted or lose its last writes, and the transaction and sink calls at the wire level."""

import shutil
from collections import Counter
from contextlib import ExitStack, suppress
from itertools import count

from emberlog_common.kafka.protocol.errors import ErrorCode
from emberlog_common.kafka.protocol.extensions import SINK_ABORT, SINK_BEGIN, SINK_COMMIT
from emberlog_common.kafka.records.batch import iter_headers
from emberlog_common.kafka.records.columns import AbortedTransactions
from emberlog_common.kafka.records.record import read_records
from tests.support.requests import batch, create, fetch, produce, start_broker
from tests.support.wire import Wire

STATE = "__transaction_state"
SETTINGS = {
    "transaction.state.log.num.partitions": "1",
    "offsets.topic.num.partitions": "1",
    "group.initial.rebalance.delay.ms": "0",
    "transaction.abort.timed.out.transaction.cleanup.interval.ms": "20",
    "transaction.remove.expired.transaction.cleanup.interval.ms": "20",
}


def _copy_unless_gone(source, target):
    with suppress(FileNotFoundError):  # the running broker renames its temporary files
        shutil.copyfile(source, target)


class Stack:
    """A broker with the one-partition topics "a" and "b"."""

    def __init__(self, path, settings=None):
        self._paths = (path / f"data-{number}" for number in count())
        self.path = next(self._paths)
        self.settings = SETTINGS | (settings or {})
        self._running = ExitStack()

    def __enter__(self):
        self.start()
        create(self.wire, "a")
        create(self.wire, "b")
        assert self.wire.call("find_coordinator", 3, {"key": "any", "key_type": 1}).error_code == 0
        return self

    def __exit__(self, *_):
        self._running.close()

    def start(self):
        self.server = self._running.enter_context(start_broker(self.path, self.settings))
        self.address = self.server.address
        self.settings["listeners"] = f"PLAINTEXT://{self.address}"
        self.wire = self._running.enter_context(Wire(self.address))

    def restart(self):
        self._running.close()
        self.start()

    def crash(self, lose=None):
        """Goes on from the files as a kill leaves them, less the last `lose[topic]` batches."""
        copy = shutil.copytree(self.path, next(self._paths), copy_function=_copy_unless_gone)
        self._running.close()
        for topic, lost in (lose or {}).items():
            (segment,) = (copy / f"{topic}-0").glob("*.log")
            data = segment.read_bytes()
            starts = [position for position, _ in iter_headers(data)]
            segment.write_bytes(data[: starts[-lost]] if lost else data)
        self.path = copy
        self.start()

    def read(self, topic):
        """The values that a read_committed consumer gets."""
        return [record.value for record in self.records(topic)]

    def records(self, topic):
        found, offset = [], 0
        while (answer := fetch(self.wire, topic, offset, isolation_level=1)).records:
            aborted = AbortedTransactions(
                (one.producer_id, one.first_offset) for one in answer.aborted_transactions or ()
            )
            for position, header in iter_headers(answer.records):
                if not (aborted.covers(header.producer_id, header.last_offset, header.is_control) or header.is_control):
                    found += read_records(answer.records, position, header)
                offset = header.last_offset + 1
        assert answer.error_code == 0
        return found

    def is_settled(self):
        """Whether no open transaction holds readers back."""
        answers = [fetch(self.wire, topic, 0) for topic in "ab"]
        return all(answer.last_stable_offset == answer.high_watermark for answer in answers)

    def stored_keys(self):
        """The keys of the coordinator's log that compaction would keep."""
        latest = {record.key: record.value for record in self.records(STATE)}
        return [key for key, value in latest.items() if value is not None]

    def producers(self, topic):
        request = {"topics": [{"name": topic, "partition_indexes": [0]}]}
        return self.wire.call("describe_producers", 0, request).topics[0].partitions[0].active_producers

    def listed(self, **filters):
        found = self.wire.call("list_transactions", 1, filters).transaction_states
        return [(one.transactional_id, one.transaction_state) for one in found]

    def try_init(self, name="app", version=4, **more):
        request = {"transactional_id": name, "transaction_timeout": 600_000, **more}
        return self.wire.call("init_producer_id", version, request)

    def init(self, name="app", **more):
        return Writer(self, name, self.try_init(name, **more))


class Writer:
    """One producer id and epoch. Its calls return error codes."""

    def __init__(self, stack, name, granted):
        assert granted.error_code == 0, ErrorCode(granted.error_code)
        self.stack, self.name = stack, name
        self.identity = {"producer_id": granted.producer_id, "producer_epoch": granted.producer_epoch}
        self.written = Counter()

    def add(self, *topics, version=3):
        topics = [{"name": topic, "partitions": [0]} for topic in topics]
        request = {"transactional_id": self.name, "topics": topics, **self.identity}
        answer = self.stack.wire.call(
            "add_partitions_to_txn", version, {f"v3_and_below_{name}": value for name, value in request.items()}
        )
        return [topic.results_by_partition[0].partition_error_code for topic in answer.results_by_topic_v3_and_below]

    def write(self, topic, value, version=9):
        records = batch(value, transactional=True, base_sequence=self.written[topic], **self.identity)
        code = produce(self.stack.wire, topic, records, version, transactional_id=self.name).error_code
        self.written[topic] += not code
        return code

    def try_end(self, committed, version):
        request = {"transactional_id": self.name, "committed": committed, **self.identity}
        return self.stack.wire.call("end_txn", version, request)

    def end(self, committed, version=3):
        return self.try_end(committed, version).error_code


class Run:
    """One run of a Spark query, as its tasks and its driver call the broker."""

    def __init__(self, stack, run_id, sink_id="query", one_off=False):
        self.stack = stack
        self.caller = {"sink_id": sink_id, "run_id": run_id, "one_off": one_off}

    def begin(self, batch_id, topics="ab", timeout_ms=600_000):
        topics = [{"name": topic, "partitions": [0]} for topic in topics]
        request = {"batch_id": batch_id, "timeout_ms": timeout_ms, "topics": topics, **self.caller}
        return self.stack.wire.call(SINK_BEGIN, 0, request)

    def attempt(self, batch_id, value, **options):
        """A task that writes the value to both topics."""
        writer = Writer(self.stack, self.caller["sink_id"], self.begin(batch_id, **options))
        assert [writer.write(topic, value) for topic in "ab"] == [0, 0]
        return writer

    def commit(self, batch_id, *winners, **options):
        winners = [{"record_count": winner.written.total(), **winner.identity} for winner in winners]
        return self.stack.wire.call(
            SINK_COMMIT, 0, {"batch_id": batch_id, "winners": winners, **self.caller, **options}
        )

    def abort(self):
        return self.stack.wire.call(SINK_ABORT, 0, self.caller)
