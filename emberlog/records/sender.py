"""Sends lines of input as records, and knows which line each record came from."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from io import BufferedReader
from itertools import count
from typing import Any, NamedTuple, Self

from confluent_kafka import KafkaError, KafkaException

from emberlog.admin.client import REQUEST_TIMEOUT, CommandError
from emberlog_common.kafka.client.errors import DENIED
from emberlog_common.kafka.confluent import explain_error, new_producer
from emberlog_common.kafka.connection import Connection

MAX_LINE_BYTES = 100 * 2**20  # a broker's default limit on a request; the topic's own limit is usually lower
_READ_BYTES = 2**20
# A flush of 0.2 s or more goes on to the purged records' reports while a fatal error is pending, and can lose it.
_STEP_SECONDS = 0.1
_AFTERMATH = (KafkaError._PURGE_QUEUE, KafkaError._PURGE_INFLIGHT, KafkaError._FATAL)


class InputLine(NamedTuple):
    number: int
    key: bytes | None
    value: bytes | None


def read_lines(
    source: BufferedReader, key: bytes | None, separator: str | None, tombstone: bool
) -> Iterator[list[InputLine]]:
    """Yields the lines that have arrived, so that a slow writer's lines do not wait for more."""
    numbers = count(1)
    while chunk := source.read1(_READ_BYTES):
        if not chunk.endswith(b"\n"):
            chunk += source.readline(MAX_LINE_BYTES + 1)
        lines: list[InputLine] = []
        for value, number in zip(chunk.removesuffix(b"\n").split(b"\n"), numbers, strict=False):
            problem = f"is longer than {MAX_LINE_BYTES:,} bytes" if len(value) > MAX_LINE_BYTES else None
            if separator and not problem:
                key, found, value = value.partition(os.fsencode(separator))
                problem = None if found else f"has no {separator!r} after its key"
            if problem:
                yield lines
                raise CommandError(f"line {number} {problem}")
            lines.append(InputLine(number, key, None if tombstone and not value else value))
        yield lines


class Sender:
    """Leaving the context waits for every record's answer, and reports a failure with the number stored."""

    def __init__(self, connection: Connection, topic: str, compression: str) -> None:
        self._topic = topic
        self._failure: tuple[int, Any] | None = None
        self.delivered = 0
        settings = {
            "compression.type": compression,
            "message.max.bytes": MAX_LINE_BYTES,
            "message.timeout.ms": REQUEST_TIMEOUT * 1000,
            "socket.timeout.ms": REQUEST_TIMEOUT * 1000,
            "queue.buffering.max.kbytes": MAX_LINE_BYTES // 1024 + 1024,
            "topic.metadata.propagation.max.ms": 2000,  # how long a missing topic is given to be created
        }
        self._producer = new_producer(connection, settings)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        while len(self._producer):
            with self._noting_failure(self.delivered + 1):
                self._producer.flush(_STEP_SECONDS)
        if self._failure and self._failure[1].code() in _AFTERMATH:
            with self._noting_failure(self.delivered + 1):
                self._producer.poll(1)  # the fatal error itself is still to be served
        problem = str(error) if isinstance(error, CommandError) else None
        if self._failure:
            line, refusal = self._failure
            # One who may write to no topic is refused a producer id, which the client blames on the cluster.
            denied = refusal.code() in DENIED
            reason = "not authorized: no ACL allows Write on the topic" if denied else explain_error(refusal)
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
