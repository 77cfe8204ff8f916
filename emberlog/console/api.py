"""The routes that the pages call. They are the pages' own, and no public interface.

Names travel as query parameters, because a group's or a subject's may hold a slash.
"""

import json
from typing import Annotated, Any, Literal

from fastapi import Body, FastAPI, Query, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from pydantic import Field

from emberlog.console import applications, brokers, dead_letters, groups, journey, quality, schemas, topics
from emberlog.console.activity import Activity
from emberlog.console.backend import Backend
from emberlog.console.topic_reader import MissingError, OfflineError
from emberlog_common.errors import EmberlogError
from emberlog_common.kafka.client.errors import AccessError, BrokerUnavailableError
from emberlog_registry.client import NotFoundError, RegistryUnavailableError

Name = Annotated[str, Query(min_length=1, max_length=1000)]
Topic = Annotated[str, Query(pattern=r"^[A-Za-z0-9._-]{1,249}$")]
Number = Annotated[int, Query(ge=0, lt=2**63)]
Version = Annotated[int | None, Query(ge=1, lt=2**31)]
Start = Literal["newest", "oldest", "offset", "time", "before", "after"]
_LetterId = tuple[Annotated[int, Field(ge=0, lt=2**31)], Annotated[int, Field(ge=0, lt=2**63)]]
LetterIds = Annotated[list[_LetterId] | Literal["all"], Body(embed=True, min_length=1, max_length=1000)]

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
    _add_application_routes(api, backend)
    _add_cluster_routes(api, backend)
    return api


def _add_application_routes(api: FastAPI, backend: Backend) -> None:
    activity = Activity(backend)

    @api.get("/api/applications")
    def list_applications() -> Answer:
        return Answer(applications.list_applications(backend))

    @api.get("/api/application")
    def show_application(name: Name, minutes: Annotated[int, Query(ge=5, le=1440, multiple_of=5)] = 5) -> Answer:
        return Answer(activity.of(name, minutes))

    @api.get("/api/statuses")
    def recent_statuses(application: Name) -> Answer:
        return Answer(journey.recent(backend, application))

    @api.get("/api/journey")
    def trace(application: Name, id: Name) -> Answer:
        return Answer(journey.trace(backend, application, id))

    @api.get("/api/quality")
    def list_suites() -> Answer:
        return Answer(quality.list_suites(backend))

    @api.get("/api/dead-letter-topics")
    def list_dead_letter_topics() -> Answer:
        return Answer(dead_letters.list_topics(backend))

    @api.get("/api/letters")
    def list_letters(topic: Topic, before: str | None = None) -> Answer:
        return Answer(dead_letters.list_letters(backend, topic, before))

    @api.get("/api/letter")
    def show_letter(topic: Topic, partition: Number, offset: Number) -> Answer:
        return Answer(dead_letters.show_letter(backend, topic, (partition, offset)))

    @api.post("/api/redrive")
    def redrive(topic: Topic, places: LetterIds) -> Answer:
        return Answer(dead_letters.redrive(backend, topic, None if places == "all" else places))


def _add_cluster_routes(api: FastAPI, backend: Backend) -> None:
    @api.get("/api/topics")
    def list_topics() -> Answer:
        return Answer(topics.list_topics(backend))

    @api.get("/api/topic")
    def show_topic(name: Topic) -> Answer:
        return Answer(topics.show_topic(backend, name))

    @api.get("/api/records")
    def browse(
        topic: Topic,
        partition: int | None = None,
        start: Start = "newest",
        at: str = "",
        text: Annotated[str, Query(max_length=1000)] = "",
        limit: Annotated[int, Query(ge=1, le=100)] = 25,
    ) -> Answer:
        return Answer(topics.browse(backend, topic, partition, start, at, text, limit))

    @api.get("/api/groups")
    def list_groups() -> Answer:
        return Answer(groups.list_groups(backend))

    @api.get("/api/group")
    def show_group(name: Name) -> Answer:
        return Answer(groups.show_group(backend, name))

    @api.get("/api/subjects")
    def list_subjects() -> Answer:
        return Answer(schemas.list_subjects(backend))

    @api.get("/api/subject")
    def show_subject(name: Name, version: Version = None, against: Version = None) -> Answer:
        return Answer(schemas.show_subject(backend, name, version, against))

    @api.get("/api/cluster")
    def show_cluster() -> Answer:
        return Answer(brokers.show_cluster(backend))


async def _failed(_: Request, error: Exception) -> Answer:
    status = next((status for kind, status in _STATUSES.items() if isinstance(error, kind)), 400)
    return Answer({"error_code": status, "message": str(error)}, status)


async def _refused(_: Request, error: RequestValidationError) -> Answer:
    first = error.errors()[0]
    name = next((part for part in first["loc"][1:] if isinstance(part, str)), "the body")
    reason = "is not a topic's name" if first["type"] == "string_pattern_mismatch" else f"is wrong: {first['msg']}"
    return Answer({"error_code": 400, "message": f"{name} {reason}"}, 400)
