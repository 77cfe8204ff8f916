"""Follows topics with a consumer that can stop at the end of its partitions, and commits only what was printed."""

from collections.abc import Iterator, Sequence
from typing import Any, Self

import confluent_kafka
from confluent_kafka import KafkaError, KafkaException

from emberlog.admin.client import REQUEST_TIMEOUT, Admin, SeekTarget, failing_as
from emberlog_common.kafka.client.cluster import TopicPartition
from emberlog_common.kafka.client.reading import LATEST
from emberlog_common.kafka.confluent import new_consumer

_BATCH = 1000
_PATIENCE = 0.1  # seconds that a batch may take to fill


class Receiver:
    def __init__(
        self,
        admin: Admin,
        partitions: Sequence[TopicPartition],
        start: SeekTarget,
        group: str | None,
        *,
        until_end: bool,
        uncommitted: bool,
    ) -> None:
        self._admin, self._group = admin, group
        # Fixed now, so that a busy topic can't keep the command running.
        self._ends = admin.offsets_at(partitions, LATEST, committed=not uncommitted) if until_end else None
        self._unfinished: set[TopicPartition] | None = None  # None until the group has assigned partitions
        settings = {
            "enable.auto.commit": group is not None,
            "enable.auto.offset.store": False,
            "enable.partition.eof": until_end,
            "auto.offset.reset": "latest" if group and start.kind == "end" else "earliest",
            "isolation.level": "read_uncommitted" if uncommitted else "read_committed",
            "socket.timeout.ms": REQUEST_TIMEOUT * 1000,
            "fetch.wait.max.ms": 100,
            "error_cb": self._client_failed,
        }
        starts = None if group else admin.locate(partitions, start)
        with failing_as("consume"):
            # The client wants a group even if it never joins one.
            self._consumer: Any = new_consumer(admin.connection, group or "emberlog", settings)
            if starts is None:
                self._consumer.subscribe(sorted({one.topic for one in partitions}), on_assign=self._assigned)
            else:
                self._consumer.assign([confluent_kafka.TopicPartition(*one, offset) for one, offset in starts.items()])
                self._unfinished = set(partitions)
        self._brokers_down = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if not self._brokers_down:  # closing would wait for the coordinator
            self._consumer.close()

    def batches(self, count: int | None) -> Iterator[list[Any]]:
        """A batch counts as read, and may be committed, once the caller asks for the next."""
        while count != 0 and (self._ends is None or self._unfinished != set()):
            with failing_as("consume"):
                received = self._consumer.consume(min(count or _BATCH, _BATCH), _PATIENCE)
                messages = [message for message in received if self._is_wanted(message)]
            yield messages
            if self._group:
                self._store(messages)
            if self._brokers_down:
                self._admin.require_reachable()
                self._brokers_down = False
            count = None if count is None else count - len(messages)

    def _is_wanted(self, message: Any) -> bool:
        error = message.error()
        if error and error.code() == KafkaError.GROUP_AUTHORIZATION_FAILED and not self._group:
            return False  # the client looks for the coordinator of a group that it never joins
        if error and error.code() != KafkaError._PARTITION_EOF:
            raise KafkaException(error)
        if self._ends is None:
            return True
        partition = TopicPartition(message.topic(), message.partition())
        end = self._ends.get(partition, 0)
        if self._unfinished and (error or message.offset() + 1 >= end):
            self._unfinished.discard(partition)
        return not error and message.offset() < end

    def _store(self, messages: list[Any]) -> None:
        for message in {(message.topic(), message.partition()): message for message in messages}.values():
            try:
                self._consumer.store_offsets(message)
            except KafkaException as error:
                if error.args[0].code() != KafkaError._STATE:  # the partition has just moved to another member
                    raise

    def _assigned(self, _: object, partitions: list[Any]) -> None:
        self._unfinished = {TopicPartition(one.topic, one.partition) for one in partitions}

    def _client_failed(self, error: KafkaError) -> None:
        self._brokers_down |= error.code() == KafkaError._ALL_BROKERS_DOWN
