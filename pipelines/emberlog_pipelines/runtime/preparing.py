"""Readies the broker and the registry for a validation."""

import difflib
import json
import logging
from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from typing import NamedTuple

from msgspec.structs import replace as replace_fields

from emberlog_common import logs
from emberlog_common.errors import DefinitionError
from emberlog_common.kafka.client.cluster import Cluster
from emberlog_common.kafka.connection import Connection
from emberlog_common.kafka.topics import BROKER_DEFAULT, ensure_topics, partition_counts
from emberlog_connectors.formats.codecs import plain_encoder
from emberlog_connectors.registry import registry_client, value_subject
from emberlog_connectors.transforms import refuse_transforms, transforms_of
from emberlog_pipelines.api.keys import key_name, paths_of
from emberlog_pipelines.api.lookups import lookups_of
from emberlog_pipelines.contracts.sources import Subject
from emberlog_pipelines.planning.plan import Plan
from emberlog_pipelines.planning.settings import AppSettings
from emberlog_pipelines.planning.validation import Planned, Validation
from emberlog_pipelines.runtime.preflight import Topics, UsedTopics

_SAMPLE = 100


class Prepared(NamedTuple):
    planned: Planned
    schema_ids: dict[str, int]


def plan_against(validation: Validation, settings: AppSettings) -> Planned:
    """Makes the plan, with the registry's schemas for those that were not given. It writes nothing."""
    connection, topic = settings.connection, validation.topic
    bound = validation.with_contracts(
        lambda: Subject.of(topic, validation.format.resolve([topic], connection), connection)
    )
    return bound.plan(lambda topic, format: format.resolve([topic], connection))


def prepare(validation: Validation, settings: AppSettings, check: Callable[[UsedTopics], None]) -> Prepared:
    """`check` is called before anything is created."""
    from emberlog_pipelines.runtime.spark.shipping import check_shipping

    planned = plan_against(validation, settings)
    plan, connection = planned.plan, settings.connection
    for validator in plan.validators:
        check_shipping(validator)

    if plan.enrichment:
        check_shipping(plan.enrichment)
    for lookup in (lookup for each in validation.validators for lookup in lookups_of(each) if lookup.must_exist):
        if not partition_counts(connection, [lookup.topic]):
            raise DefinitionError(
                f"the look-up topic {lookup.topic} does not exist{_nearest(lookup.topic, connection)}"
            )

    read: Topics = {source.topic: {} for source in (plan.source, *plan.feeds, *plan.awaited)}
    lookups: Topics = {source.topic: {"cleanup.policy": "compact"} for source in plan.lookups}
    used = UsedTopics(read | lookups, {out.topic: out.settings for out in plan.outputs}, plan.topics.own(plan.calls))
    # The broker is asked first, so that a mistake in its address is the one that is reported.
    check(used)
    partitions = partition_counts(connection, [plan.source.topic]).get(plan.source.topic, BROKER_DEFAULT)
    _refuse_skipped_transforms(plan, connection)

    ensure_topics(connection, used.read | used.written | lookups, partitions)
    ensure_topics(connection, used.own, 1)

    declared = validation.declared_formats()
    for source in plan.inputs:
        if declared[source.topic].schema is not None:
            source.format.register(source.topic, connection)
    for copy in plan.copies:
        plan.source.format.register(copy, connection)
    if plan.enrichment and plan.topics.passed:
        enrichment = replace(plan.enrichment, format=plan.enrichment.format.register(plan.topics.passed, connection))
        planned = planned._replace(plan=replace(plan, enrichment=enrichment))
    register = registry_client(connection).register
    ids = {out.topic: register(value_subject(out.topic), json.dumps(out.schema)) for out in plan.outputs if out.schema}
    return Prepared(planned, ids)


def _refuse_skipped_transforms(plan: Plan, connection: Connection) -> None:
    for topic in [out.topic for out in plan.outputs if out.schema]:
        refuse_transforms(connection, value_subject(topic))
    for copy in plan.copies:
        refuse_transforms(connection, value_subject(copy), transforms_of(connection, value_subject(plan.source.topic)))
    if plan.enrichment and plan.topics.passed:
        refuse_transforms(connection, value_subject(plan.topics.passed))
        plain_encoder(replace_fields(plan.enrichment.format, schema_id=0))  # it refuses a mark that it can't honour


def warn_of_empty_lookups(plan: Plan, connection: Connection) -> None:
    """A misspelt topic is created like any other, and would let every record pass."""
    from emberlog_pipelines.runtime.snapshot import TopicSnapshot

    topics = [each.topic for each in plan.lookups]
    ends = TopicSnapshot(connection, topics).ends if topics else {}
    for topic in topics:
        if not any(end for each, end in ends.items() if each.topic == topic):
            message = f"the look-up topic {topic} is empty, so no key is found in it{_nearest(topic, connection)}"
            logs.say(message, logging.WARNING, prefix="warning: ")


def _nearest(topic: str, connection: Connection) -> str:
    with Cluster(connection) as cluster:
        others = cluster.retrying(cluster.topics).keys() - {topic}
    return "".join(f"; the nearest topic is {each}" for each in difflib.get_close_matches(topic, others, n=1))


def warn_of_disorder(plan: Plan, settings: AppSettings) -> None:
    """Warns if a sample shows that a validator's key is not the topic's, so one key may span partitions."""
    stateful, topic = plan.stateful, plan.source.topic
    if not stateful or partition_counts(settings.connection, [topic]).get(topic, 1) == 1:
        return
    matching = _fields_equal_to_key(
        plan, {path for each in stateful for path in paths_of(key_name(each.key))}, settings
    )
    for validator in stateful:
        if not matching.intersection(paths := paths_of(key_name(validator.key))):
            logs.say(
                f"{validator.name} keeps its state by {' and '.join(paths)}, which is not known to be the key of "
                f"{topic}: it sees records in order within each partition only",
                logging.WARNING,
                prefix="warning: ",
            )


def _fields_equal_to_key(plan: Plan, paths: set[str], settings: AppSettings) -> set[str]:
    from emberlog_connectors.source.batch import latest_records
    from emberlog_connectors.source.rows import keys_and_values
    from emberlog_pipelines.api.records import field_as_text
    from emberlog_pipelines.stages.inputs import Decoders

    decoders = Decoders.of([plan.source], settings.connection)
    agree, differ = set[str](), set[str]()
    with closing(latest_records(settings.connection, plan.source.topic, _SAMPLE)) as sample:
        for columns in sample:
            stored, values = keys_and_values(columns, ["value"] if plan.source.format.frame_size else [])
            keys, (records, _) = stored.to_pylist(), decoders.decode(plan.source.topic, values)
            for path in paths:
                for key, text in zip(keys, field_as_text(records, path).to_pylist(), strict=True):
                    if text is not None:
                        (agree if key == text.encode() else differ).add(path)
    return agree - differ
