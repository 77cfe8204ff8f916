"""A conversation with one broker, written down so that it can be compared with the same one with another.

Every field of every answer is kept, apart from prose, clocks and addresses. Ids that a broker invents are replaced by
the order in which they first appeared.
"""

import time
from contextlib import ExitStack

from emberlog_common.kafka.protocol.codec import kafka_api
from emberlog_common.kafka.protocol.errors import ErrorCode
from emberlog_common.kafka.records.batch import iter_headers
from emberlog_common.kafka.records.record import Record, build_batch, read_marker, read_records
from tests.support.wire import Wire

LATEST, EARLIEST, MAX_TIMESTAMP = -1, -2, -3

_LEFT_OUT = {"throttle_time", "error_message", "batch_index_error_message", "documentation"}
_LEFT_OUT |= {"port", "cluster_id", "log_dir", "total_bytes", "usable_bytes", "transaction_start_time"}
_INVENTED = {"topic_id", "member_id", "leader", "producer_id", "session_id"}
# Kafka acts on many requests after it has answered them, and says so with these until it has caught up.
_NOT_YET = {
    "coordinator_load_in_progress",
    "coordinator_not_available",
    "not_coordinator",
    "concurrent_transactions",
    "not_leader_or_follower",
}


def batch(*values, timestamps=(), key=None, **options):
    stamps = timestamps or [1000] * len(values)
    return build_batch([Record(0, at, key, value) for at, value in zip(stamps, values, strict=True)], **options)


class Script(ExitStack):
    """`name` names the scenario's topic, group and transactional id. `versions` is what both brokers serve."""

    def __init__(self, broker, name, versions):
        super().__init__()
        self._broker, self.name, self._versions = broker, name, versions
        self.transcript = []
        self.topic_ids = {}
        self._invented = {}
        self.wire = self.connect()

    def connect(self):
        return self.enter_context(Wire(self._broker.address))

    def restart(self):
        self._broker.__exit__(None, None, None)
        self._broker.__enter__()
        self.wire = self.connect()

    def versions(self, api):
        return self._versions[kafka_api(api).key]

    def note(self, label, value):
        self.transcript.append((label, value))

    def ask(self, label, api, body, version=None, until=lambda answer: True):
        """Send a request, again while the answer says "not yet" or fails `until`. With no label it is not noted."""
        version = self.versions(api)[-1] if version is None else version
        deadline = time.monotonic() + 30
        while True:
            answer = self.wire.call(api, version, body)
            fields = kafka_api(api).response(version).fields
            if (not _NOT_YET & set(_errors(answer, fields)) and until(answer)) or time.monotonic() > deadline:
                return self._noted(label, api, version, answer)
            time.sleep(0.02)

    def begin(self, api, body, version=None):
        """Send a request that will wait, on a connection of its own. Call the result with a label for the answer."""
        version, wire = self.versions(api)[-1] if version is None else version, self.connect()
        wire.send(api, version, body)
        return lambda label: self._noted(label, api, version, wire.receive())

    def create(self, partitions=1, topic=None, **configs):
        topic = topic or self.name
        settings = [{"name": key.replace("_", "."), "value": str(value)} for key, value in configs.items()]
        wanted = {"name": topic, "num_partitions": partitions, "replication_factor": 1, "configs": settings}
        (created,) = self.ask(None, "create_topics", {"topics": [wanted], "timeout": 30000}).topics
        assert not created.error_code, created
        self.topic_ids[topic] = created.topic_id
        for partition in range(partitions):
            self.offset(None, LATEST, partition=partition, topic=topic, expect=0)

    def produce_request(self, records, *, partition=0, topic=None, **more):
        data = [{"name": topic or self.name, "partition_data": [{"index": partition, "records": records}]}]
        return {"acks": -1, "timeout": 30000, "topic_data": data} | more

    def produce(self, label, records, version=None, **more):
        answer = self.ask(label, "produce", self.produce_request(records, **more), version)
        return answer.responses[0].partition_responses[0]

    def fetch_request(self, offset, *, partitions=(0,), limit=2**20, epoch=-1, topic=None, **more):
        topic = topic or self.name
        wanted = {"fetch_offset": offset, "partition_max_bytes": limit, "current_leader_epoch": epoch}
        wanted = [wanted | {"partition": partition} for partition in partitions]
        topics = [{"topic": topic, "topic_id": self.topic_ids.get(topic), "partitions": wanted}]
        return {"replica_id": -1, "max_bytes": 2**20, "session_epoch": -1, "topics": topics} | more

    def fetch(self, label, offset, version=None, until=lambda partition: True, **more):
        def first(answer):
            return answer.responses[0].partitions[0]

        request = self.fetch_request(offset, **more)
        return first(self.ask(label, "fetch", request, version, lambda answer: until(first(answer))))

    def offset(self, label, timestamp, version=None, *, partition=0, topic=None, expect=None, **more):
        def found(answer):
            return answer.topics[0].partitions[0].offset

        topics = [{"name": topic or self.name, "partitions": [{"partition_index": partition, "timestamp": timestamp}]}]
        request = {"replica_id": -1, "topics": topics, "timeout": 30000} | more
        return found(self.ask(label, "list_offsets", request, version, lambda answer: expect in (None, found(answer))))

    def _noted(self, label, api, version, answer):
        if label:
            self.note(f"{label} ({api} v{version})", self._plain(answer, kafka_api(api).response(version).fields))
        return answer

    def _plain(self, message, fields):
        return {
            field.name: self._value(field, getattr(message, field.name))
            for field in fields
            if field.name not in _LEFT_OUT
        }

    def _value(self, field, value):
        if value is None:
            return None
        if field.array:
            items = [self._value(field._replace(array=False), item) for item in value]
            return sorted(items, key=repr)  # the protocol promises no order
        if isinstance(field.type, tuple):
            return self._plain(value, field.type)
        if field.type == "records":
            return [self._batch(value, position, header) for position, header in iter_headers(value)]
        if field.name.endswith("error_code"):
            return ErrorCode(value).name
        if field.name in _INVENTED and value not in ("", -1) and (field.name, value) != ("session_id", 0):
            return self._invented.setdefault(value, f"id {len(self._invented)}")
        return _timeless(value) if "time" in field.name else value

    def _batch(self, data, position, header):
        marker = read_marker(data, position, header)
        records = [] if marker else read_records(data, position, header)
        return {
            "offsets": (header.base_offset, header.last_offset),
            "attributes": header.attributes,
            "leader_epoch": header.partition_leader_epoch,
            "max_timestamp": _timeless(header.max_timestamp),
            "producer": (self._invented.get(header.producer_id), header.producer_epoch, header.base_sequence),
            "marker": marker,
            "records": [tuple(record._replace(timestamp=_timeless(record.timestamp))) for record in records],
        }


def _timeless(value):
    return "now" if isinstance(value, int) and abs(value / 1000 - time.time()) < 3600 else value


def _errors(message, fields):
    for field in fields:
        value = getattr(message, field.name)
        if field.name.endswith("error_code"):
            yield ErrorCode(value).name
        elif isinstance(field.type, tuple) and field.array:
            for item in value or ():
                yield from _errors(item, field.type)
