"""Copies consumer groups' positions. Offsets mean the same on both sides, so nothing is translated.

A position is never set beyond its copy's end, where a consumer would be reset. It is moved back only if this process
put it where it is, since otherwise a consumer that has moved over may have committed it.
"""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from emberlog.mirror.route import MirrorError, Sides
from emberlog_common.kafka.client.cluster import GROUP, Cluster, TopicPartition
from emberlog_common.kafka.client.errors import raise_on_error, require_answers
from emberlog_common.kafka.protocol.codec import kafka_api
from emberlog_common.kafka.protocol.errors import ErrorCode


class Commit(NamedTuple):
    """It has no leader epoch, because the source's epochs mean nothing to the target."""

    offset: int
    metadata: str


Commits = dict[TopicPartition, Commit]


def list_groups(cluster: Cluster) -> dict[str, bool]:
    """Returns each group that can have positions, and whether it has members."""

    def attempt() -> dict[str, bool]:
        groups = {}
        for broker in cluster.metadata([]).brokers:
            answer = cluster.broker(broker.node_id).call(kafka_api("list_groups"), 4, {})
            raise_on_error(answer.error_code, "listing the groups")
            for group in answer.groups:
                if group.protocol_type not in ("share", "connect"):
                    groups[group.group_id] = group.group_state not in ("Empty", "Dead")
        return groups

    return cluster.retrying(attempt)


def read_commits(cluster: Cluster, group: str, *, stable: bool = False) -> Commits:
    """With `stable`, it waits for the transactions that have committed offsets to end."""

    def attempt() -> Commits:
        request = {"group_id": group, "topics": None, "require_stable": stable}
        answer = cluster.coordinator(GROUP, group).call(kafka_api("offset_fetch"), 7, request)
        raise_on_error(answer.error_code, f"the group {group}", needs=f"Describe on the group {group}")
        commits = {}
        for topic in answer.topics:
            for one in topic.partitions:
                raise_on_error(one.error_code, f"the position of the group {group} in {topic.name}")
                if one.committed_offset >= 0:
                    partition = TopicPartition(topic.name, one.partition_index)
                    commits[partition] = Commit(one.committed_offset, one.metadata or "")
        return commits

    return cluster.retrying(attempt)


class GroupCopier:
    def __init__(self, sides: Sides, warn: Callable[[str], object]) -> None:
        self._target, self._warn = sides.target, warn
        self._level: dict[tuple[str, TopicPartition], Commit] = {}  # as last written, or found equal to the source's

    def copy(self, group: str, commits: Commits, ends: Mapping[TopicPartition, int]) -> None:
        """Copies the commits in those partitions whose copies have an end in `ends`."""
        wanted = {at: one._replace(offset=min(one.offset, ends[at])) for at, one in commits.items() if at in ends}
        present = read_commits(self._target, group) if wanted else {}
        for at, here in present.items():
            if at in wanted and here.offset > wanted[at].offset and here != self._level.get((group, at)):
                self._warn(f"group {group} is further in {at} here than on the source, and stays there")
                del wanted[at]
        if changes := {at: one for at, one in wanted.items() if one != present.get(at)}:
            self._target.retrying(lambda: self._commit(group, changes))
        self._level |= {(group, at): one for at, one in wanted.items()}

    def _commit(self, group: str, commits: Commits) -> None:
        topics: dict[str, list[dict[str, Any]]] = {}
        for (name, index), (offset, metadata) in commits.items():
            given = {"partition_index": index, "committed_offset": offset, "committed_metadata": metadata}
            topics.setdefault(name, []).append(given)
        request = {"group_id": group, "topics": [{"name": name, "partitions": some} for name, some in topics.items()]}
        answers = self._target.coordinator(GROUP, group).call(kafka_api("offset_commit"), 8, request).topics
        require_answers(
            commits, (TopicPartition(one.name, each.partition_index) for one in answers for each in one.partitions)
        )
        for topic in answers:
            for answer in topic.partitions:
                if answer.error_code == ErrorCode.unknown_member_id:
                    raise MirrorError("it has members here, so its positions can't be set")
                needs = f"Read on the group {group} and the topic {topic.name}"
                raise_on_error(answer.error_code, f"its position in {topic.name}", needs=needs)
