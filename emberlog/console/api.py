"""The routes that the pages call. They are the pages' own, and no public interface."""

import inspect
import json
from collections.abc import Callable
from functools import partial
from typing import Any

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse

from emberlog.console import applications, cluster, dead_letters, journey, outcomes, quality, review, schemas, topics
from emberlog.console.activity import Activity
from emberlog.console.backend import Backend
from emberlog.console.topic_reader import MissingError, OfflineError
from emberlog_common.errors import EmberlogError
from emberlog_common.kafka.client.errors import AccessError, BrokerUnavailableError
from emberlog_registry.client import NotFoundError, RegistryUnavailableError

# A view's parameters, after the backend, are those of its request.
_VIEWS: dict[str, Callable[..., object]] = {
    "applications": applications.list_applications,
    "statuses": outcomes.list_statuses,
    "errors": outcomes.count_errors,
    "shadows": outcomes.shadows,
    "journey": journey.trace,
    "queue": review.queue,
    "quality": quality.list_suites,
    "dead-letter-topics": dead_letters.list_topics,
    "letters": dead_letters.list_letters,
    "waiting-letters": dead_letters.list_waiting,
    "letter": dead_letters.show_letter,
    "topics": topics.list_topics,
    "topic": topics.show_topic,
    "records": topics.browse,
    "groups": cluster.list_groups,
    "group": cluster.show_group,
    "cluster": cluster.show_cluster,
    "subjects": schemas.list_subjects,
    "subject": schemas.show_subject,
}
_ACTIONS: dict[str, Callable[..., object]] = {
    "redrive": dead_letters.redrive,
    "retry": outcomes.retry_errors,
    "decide": review.decide,
    "start-broker": cluster.start_broker,
    "state": journey.read_state,  # it changes nothing, but starts Spark, which no other site's page may cause
}
_STATUSES = {
    MissingError: 404,
    NotFoundError: 404,
    AccessError: 403,
    OfflineError: 503,
    BrokerUnavailableError: 503,
    RegistryUnavailableError: 503,
}


class Answer(JSONResponse):
    def render(self, content: Any) -> bytes:
        """Writes ASCII, because a record's JSON may spell half of a surrogate pair, which UTF-8 can't."""
        return json.dumps(content, separators=(",", ":")).encode()


def build_api(backend: Backend) -> FastAPI:
    api = FastAPI(openapi_url=None, exception_handlers={EmberlogError: _failed, RequestValidationError: _refused})
    for name, view in _VIEWS.items():
        api.get(f"/api/{name}")(_answering(partial(view, backend)))
    api.get("/api/application")(_answering(Activity(backend).of))
    for name, action in _ACTIONS.items():
        api.post(f"/api/{name}")(_answering(partial(action, backend)))
    return api


def _answering(view: Callable[..., object]) -> Callable[..., Answer]:
    def endpoint(**parameters: Any) -> Answer:
        return Answer(view(**parameters))

    endpoint.__dict__["__signature__"] = inspect.signature(view).replace(return_annotation=Answer)
    return endpoint


async def _failed(_: Request, error: Exception) -> Answer:
    status = next((status for kind, status in _STATUSES.items() if isinstance(error, kind)), 400)
    return Answer({"error_code": status, "message": str(error)}, status)


async def _refused(_: Request, error: RequestValidationError) -> Answer:
    first = error.errors()[0]
    name = next((part for part in first["loc"][1:] if isinstance(part, str)), "the body")
    reason = "is not a topic's name" if first["type"] == "string_pattern_mismatch" else f"is wrong: {first['msg']}"
    return Answer({"error_code": 400, "message": f"{name} {reason}"}, 400)
