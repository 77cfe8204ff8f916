"""Finds out all that Apache Kafka would refuse an App, before the App has created anything there."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace

from emberlog_common.errors import JobError
from emberlog_common.kafka.acls import Operation
from emberlog_common.kafka.client import writing
from emberlog_common.kafka.client.cluster import Cluster
from emberlog_common.kafka.client.errors import AccessError, BrokerUnavailableError, UnsupportedApiError
from emberlog_common.kafka.client.transactions import Transaction
from emberlog_common.kafka.protocol.codec import Message
from emberlog_common.kafka.protocol.errors import ErrorCode, ProtocolError
from emberlog_common.kafka.topics import BROKER_DEFAULT, check_creation, describe_settings
from emberlog_pipelines.planning.plan import SMALL_TABLE, own_topic
from emberlog_pipelines.planning.settings import AppSettings
from emberlog_pipelines.runtime import commits, description

Topics = dict[str, Mapping[str, str]]  # each with the settings that it gets if it is missing

_COORDINATOR_SECONDS = 30  # a cluster's first transaction waits for the topic of transactions to be made
_WITHOUT_TRANSACTIONS = "or set EMBERLOG_GUARANTEE=at_least_once, with which a failure can repeat rows"


@dataclass
class UsedTopics:
    read: Topics = field(default_factory=dict)
    written: Topics = field(default_factory=dict)
    own: Topics = field(default_factory=dict)  # these are read and written, and have one partition

    def __or__(self, other: "UsedTopics") -> "UsedTopics":
        return UsedTopics(self.read | other.read, self.written | other.written, self.own | other.own)


def check_kafka(app: str, settings: AppSettings, used: UsedTopics, to_run: bool) -> None:
    """Raises one error that names every obstacle. A program that only prepares an App needs no right to run it."""
    with Cluster(settings.connection) as cluster:
        if cluster.is_emberlog():
            return
        exactly_once = settings.guarantee == "exactly_once"
        if to_run:
            own: Topics = {own_topic(app, "drivers"): {}, own_topic(app, description.PURPOSE): SMALL_TABLE}
            used |= UsedTopics(own=own | ({own_topic(app, commits.PURPOSE): commits.SETTINGS} if exactly_once else {}))
        problems = list(_topic_problems(cluster, used, to_run))
        if to_run and exactly_once:
            problems += [*_transaction_problems(cluster, app), *_commits_problems(cluster, app)]
        elif to_run:
            problems += _producer_problems(cluster)
    if problems:
        raise JobError(f"{app} can't run at {settings.bootstrap_servers}, and has not started: {'; '.join(problems)}")


def _topic_problems(cluster: Cluster, used: UsedTopics, to_run: bool) -> Iterator[str]:
    wanted, lacking = used.read | used.written | used.own, dict[str, list[str]]()
    for topic in sorted(cluster.retrying(lambda: cluster.metadata(wanted, rights=True)).topics, key=lambda t: t.name):
        name, is_own = topic.name, topic.name in used.own
        needed = [Operation.READ] * (is_own or name in used.read) + [Operation.WRITE] * (is_own or name in used.written)
        rights = [each.label for each in (needed if to_run else [Operation.DESCRIBE]) if not _may(topic, each)]
        if topic.error_code in (ErrorCode.unknown_topic_or_partition, ErrorCode.invalid_topic_exception):
            try:
                check_creation(cluster, name, wanted[name], 1 if is_own else BROKER_DEFAULT)
            except AccessError:
                rights.append(Operation.CREATE.label)
            except ProtocolError as refusal:
                yield f"{str(refusal).rstrip('.')} (an App takes a topic that exists as it is)"
        elif is_own and len(topic.partitions) > 1:
            yield f"the topic {name} must have one partition, and has {len(topic.partitions)}"
        if rights:
            lacking.setdefault(" and ".join(rights), []).append(name)
    for operations, names in lacking.items():
        yield f"no ACL allows {operations} on the topic{'s' * (len(names) > 1)} {', '.join(names)}"


def _may(topic: Message, operation: Operation) -> bool:
    """A broker that does not tell gives a negative number. Then the first use finds out."""
    allowed = topic.topic_authorized_operations
    return topic.error_code != ErrorCode.topic_authorization_failed and bool(allowed < 0 or allowed >> operation & 1)


def _transaction_problems(cluster: Cluster, app: str) -> Iterator[str]:
    """It tries an id of its own, since one of a query's would fence a driver that is running."""
    prefix = own_topic(app, "")
    try:
        with Cluster(replace(cluster.connection, patience=_COORDINATOR_SECONDS), known_to_exist=True) as impatient:
            Transaction.begin(impatient, f"{prefix}trial", commits.TIMEOUT_MS)
    except AccessError:
        ids = f"the transactional ids that start with {prefix}"
        yield f"no ACL allows Write on {ids} (add one, {_WITHOUT_TRANSACTIONS})"
    except (BrokerUnavailableError, ProtocolError, UnsupportedApiError) as failure:
        advice = "check that as many brokers run as transaction.state.log.replication.factor says"
        yield f"the brokers begin no transaction: {failure.__cause__ or failure} ({advice}, {_WITHOUT_TRANSACTIONS})"


def _producer_problems(cluster: Cluster) -> Iterator[str]:
    try:
        writing.new_producer(cluster)
    except AccessError as refusal:
        yield str(refusal).removeprefix("not authorized: ")


def _commits_problems(cluster: Cluster, app: str) -> Iterator[str]:
    """Someone else may have made the topic. If its marks expired, a replayed batch would be published again."""
    name = own_topic(app, commits.PURPOSE)
    with suppress(AccessError):
        if cluster.retrying(lambda: cluster.topics([name])):
            policy = describe_settings(cluster, name)["cleanup.policy"].value
            if policy != "compact":
                yield f"the cleanup.policy of the topic {name} must be compact, not {policy}"
