"""A topic, a group and an open transaction that share one name, and all that can be seen of them."""

import asyncio

from emberlog_common.kafka.protocol.extensions import SINK_BEGIN
from tests.support.requests import batch, create, produce

HOUR = 3_600_000
FIVE_MINUTES = 300_000


class World:
    def __init__(self, secured, admin, name):
        self.secured, self.admin, self.name = secured, admin, name
        self.new, self.sink = f"{name}-new", f"{name}-sink"  # a name that nothing has yet, and a sink's
        self.topic_id = create(admin, name, partitions=2)
        assert produce(admin, name, batch(b"kept")).error_code == 0
        admin.call("find_coordinator", 3, {"key": name, "key_type": 0})
        admin.call("find_coordinator", 3, {"key": name, "key_type": 1})
        commit = {"group_id": name, "topics": self.partitions(committed_offset=1)}
        assert admin.call("offset_commit", 8, commit).topics[0].partitions[0].error_code == 0
        found = admin.call("init_producer_id", 4, {"transactional_id": name, "transaction_timeout": FIVE_MINUTES})
        self.producer = {"producer_id": found.producer_id, "producer_epoch": found.producer_epoch}
        self.transaction = {"transactional_id": name, **self.producer}
        opened = produce(admin, name, self.transactional_batch(), 12, partition=1, transactional_id=name)
        assert opened.error_code == 0
        self.caller = {"sink_id": self.sink, "run_id": "run"}
        self.attempt = {**self.caller, "timeout_ms": FIVE_MINUTES, "topics": [{"name": name, "partitions": [0]}]}
        assert admin.call(SINK_BEGIN, 0, self.attempt).error_code == 0

    def partitions(self, **fields):
        return [{"name": self.name, "partitions": [{"partition_index": 0, **fields}]}]

    def transactional_batch(self):
        return batch(b"open", base_sequence=0, transactional=True, **self.producer)

    def state(self):
        return asyncio.run_coroutine_threadsafe(self._inner_state(), self.secured.broker.tasks.loop).result(), [
            repr(self.admin.call(*question))
            for question in (
                ("describe_groups", 5, {"groups": [self.name, self.new]}),
                ("offset_fetch", 7, {"group_id": self.name, "topics": None}),
            )
        ]

    async def _inner_state(self):
        broker = self.secured.broker
        coordinator = broker.transactions
        ledger, names = coordinator.shard_for(self.name).ledger, (self.name, self.new)
        return (
            [broker.topics.get(name) for name in names],
            [(one.log_start_offset, one.log_end_offset) for one in broker.partitions if one.topic in names],
            repr([ledger.transactions.get(self.name), ledger.sinks.get(self.sink), ledger.attempts(self.sink)]),
            repr([broker.metadata.image.broker_configs, list(broker.fetch_sessions), vars(coordinator.holds)]),
            broker.gate.access,
        )
