"""Keeps a bucket's copy of each look-up topic, and lends it to the validators for the length of a round."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache, partial
from typing import Any

import msgspec

from emberlog_pipelines.api.lookups import lookups_of
from emberlog_pipelines.api.records import to_records
from emberlog_pipelines.planning.plan import Plan
from emberlog_pipelines.stages.inputs import Decoders
from emberlog_pipelines.stages.messages import LookupUpdate, Message
from emberlog_pipelines.state.clock import LogClock, RecordPosition
from emberlog_pipelines.state.map_kernel import PagedMap
from emberlog_pipelines.state.store import Store

_STORED = msgspec.msgpack.Decoder(tuple[int, int, int, bytes])


@contextmanager
def lookup_tables(
    plan: Plan, decoders: Decoders, messages: Sequence[Message], store: Store, clock: LogClock
) -> Iterator[None]:
    tables = {source.topic: PagedMap(store, f"lookup/{source.topic}", clock) for source in plan.lookups}
    updates = [message for message in messages if isinstance(message, LookupUpdate) and not message.onward]
    for update in clock.follow(clock.timeline(updates)):
        at = update.position
        stored = (at.partition, at.offset, at.timestamp, update.value)
        tables[at.topic].put(update.key, None if update.value is None else msgspec.msgpack.encode(stored))

    @cache
    def find(topic: str, key: str) -> Any:
        if (stored := tables[topic].get(key)) is None:
            return None
        partition, offset, timestamp, value = _STORED.decode(stored)
        (record,) = to_records(
            decoders.decode_again(topic, [value]), [RecordPosition(topic, partition, offset, timestamp)]
        )
        if isinstance(record, Exception):
            raise record
        return record

    lookups = [lookup for validator in plan.validators for lookup in lookups_of(validator)]
    for lookup in lookups:
        lookup._find = partial(find, lookup.topic)
    try:
        yield
    finally:
        for lookup in lookups:
            lookup._find = None
    for table in tables.values():
        table.flush()
