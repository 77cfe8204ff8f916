"""Notices that a topic which an App writes has been deleted, even if some client has created it again since.

A running App stops. Its next start goes on with a warning, since nothing can bring the lost records back.
"""

import logging
from collections.abc import Iterable, Mapping

from emberlog_common import logs
from emberlog_common.errors import JobError
from emberlog_common.kafka.client.cluster import Cluster
from emberlog_pipelines.planning.plan import Plan, own_topic

TopicIds = dict[str, str]

# A broker that has just started, or is cut off, may not know a topic for a moment.
_DOUBTED_CHECKS = 3


def written_by(plan: Plan) -> set[str]:
    """Returns a validation's outputs and its own topics."""
    return {*plan.topics.own(plan.calls), *(output.topic for output in plan.outputs)}


def topic_ids(cluster: Cluster, names: Iterable[str]) -> TopicIds:
    """Returns the id of each topic that exists."""
    return {name: str(topic.id) for name, topic in cluster.retrying(lambda: cluster.topics(names)).items()}


def warn_of_replaced(app: str, before: Mapping[str, str], now: Mapping[str, str]) -> None:
    for topic, id in sorted(now.items()):
        if before.get(topic, id) != id:
            message = f"{topic} was deleted after {app} last started. {app} goes on, but {_cost(app, topic)}"
            logs.say(message, logging.WARNING, prefix="warning: ")


class TopicWatch:
    def __init__(self, app: str, ids: TopicIds) -> None:
        self._app, self._ids, self._failed_checks = app, ids, 0

    def check(self, now: TopicIds) -> None:
        """Raises if a topic is another, or several checks in a row have missed it. `now` has the ids of `names`."""
        missing = sorted(self._ids.keys() - now.keys())
        self._failed_checks = self._failed_checks + 1 if missing else 0
        if replaced := sorted(topic for topic, id in self._ids.items() if now.get(topic, id) != id):
            remedy = "Check the new topic's settings, or delete it for the App to create. Its next start goes on"
            raise self._error(replaced[0], f"deleted and created again. {remedy}")
        if self._failed_checks >= _DOUBTED_CHECKS:
            raise self._error(missing[0], "deleted. Its next start creates the topic anew and goes on")

    def _error(self, topic: str, what: str) -> JobError:
        cost = _cost(self._app, topic)
        return JobError(f"{self._app} stopped: the topic {topic}, which it writes, was {what}, but {cost}")

    @property
    def names(self) -> list[str]:
        return list(self._ids)


def _cost(app: str, topic: str) -> str:
    if topic == own_topic(app, "batches"):
        return "without that history it can't be rebuilt or backtested: keep its checkpoint safe"
    if topic == own_topic(app, "commits"):
        return "it can't tell whether its last batch was published, and may publish it again"
    return "what the topic held is not written again"
