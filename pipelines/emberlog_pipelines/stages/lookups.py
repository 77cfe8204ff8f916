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
from emberlog_pipelines.stages.messages import LookupUpdate
from emberlog_pipelines.stages.workspace import Workspace
from emberlog_pipelines.state.clock import RecordPosition
from emberlog_pipelines.state.store import lookup_map

_STORED = msgspec.msgpack.Decoder(tuple[int, int, int, bytes])


@contextmanager
def lookup_tables(plan: Plan, decoders: Decoders, updates: Sequence[LookupUpdate], space: Workspace) -> Iterator[None]:
    tables = {source.topic: space.open(lookup_map(source.topic)) for source in plan.lookups}
    for update in space.clock.in_order(updates):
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
