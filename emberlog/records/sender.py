"""An idempotent producer that knows which line of the input each record came from."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, Self

from confluent_kafka import KafkaError, KafkaException, Producer

from emberlog.admin.client import REQUEST_TIMEOUT, Admin, CommandError, explain
from emberlog_common.kafka.client.errors import DENIED

_AFTERMATH = (KafkaError._PURGE_QUEUE, KafkaError._PURGE_INFLIGHT, KafkaError._FATAL)


class Sender:
    """Leaving the context waits for every record's answer, and reports a failure with the number stored."""

    def __init__(self, admin: Admin, topic: str, compression: str, max_bytes: int) -> None:
        self._topic = topic
        self._failure: tuple[int, Any] | None = None
        self.delivered = 0
        settings = {
            "partitioner": "murmur2_random",
            "enable.idempotence": True,
            "compression.type": compression,
            "message.max.bytes": max_bytes,
            "message.timeout.ms": REQUEST_TIMEOUT * 1000,
            "queue.buffering.max.kbytes": max_bytes // 1024 + 1024,
            "topic.metadata.propagation.max.ms": 2000,  # how long a missing topic is given to be created
        }
        self._producer = Producer(admin.settings | settings)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        with self._noting_failure(self.delivered + 1):
            self._producer.flush()
            if self._failure and self._failure[1].code() in _AFTERMATH:
                self._producer.poll(1)  # the fatal error itself is still to be served
        problem = str(error) if isinstance(error, CommandError) else None
        if self._failure:
            line, refusal = self._failure
            # One who may write to no topic is refused a producer id, which the client blames on the cluster.
            reason = (
                "not authorized: no ACL allows Write on the topic" if refusal.code() in DENIED else explain(refusal)
            )
            problem = f"can't produce line {line} to {self._topic!r}: {reason}"
        if problem:
            raise CommandError(f"{problem} (records stored: {self.delivered:,})") from None

    def send(self, line: int, **record: Any) -> None:
        while not self._failure:
            with self._noting_failure(line):
                try:
                    self._producer.produce(self._topic, on_delivery=partial(self._answered, line), **record)
                except BufferError:
                    self._producer.poll(0.1)
                else:
                    self._producer.poll(0)
                    return
        raise CommandError("a record was refused")

    @contextmanager
    def _noting_failure(self, line: int) -> Iterator[None]:
        try:
            yield
        except KafkaException as error:
            self._answered(line, error.args[0], None)
        except SystemError as error:
            # How the client reports a fatal error when it has delivery reports left to serve.
            cause = error.__cause__
            self._answered(line, cause.args[0] if cause else KafkaError(KafkaError._FATAL), None)
        except UnicodeError as error:
            raise CommandError(f"a header's name is not text: {error}") from None

    def _answered(self, line: int, error: KafkaError | None, _: object) -> None:
        if error is None:
            self.delivered += 1
        elif self._failure is None or _rank(line, error) < _rank(*self._failure):
            self._failure = line, error


def _rank(line: int, error: KafkaError) -> tuple[bool, int]:
    """A fatal error purges the waiting records, and says more than they do."""
    return error.code() in _AFTERMATH, line
