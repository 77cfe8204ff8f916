import json

from starlette.testclient import TestClient

from emberlog_registry.rest.requests import MEDIA_TYPE
from emberlog_registry.server import build_app
from emberlog_registry.store.records import SchemasRecord
from emberlog_registry.store.store import RegistryStore
from tests.support.schemas import MemoryLog


class Api:
    """A registry with no broker, on a log that may hold records already."""

    def __init__(self, log=None):
        self.log = log or MemoryLog()
        self.http = TestClient(build_app(RegistryStore(self.log.reader())))

    def __call__(self, route, **body):
        """The answer, or the error code."""
        method, path = route.split(" ")
        response = self.http.request(method, path, json=body or None)
        assert response.headers["content-type"] == MEDIA_TYPE
        if response.is_success:
            return response.json()
        self.message, code = response.json()["message"], response.json()["error_code"]
        assert str(code).startswith(str(response.status_code))
        return code

    def register(self, subject, schema, **body):
        answer = self(f"POST /subjects/{subject}/versions", schema=schema, **body)
        return answer["id"] if isinstance(answer, dict) else answer


def confluent(key, value):
    return SchemasRecord(json.dumps(key).encode(), value and json.dumps(value).encode())


def confluent_schema(subject, version, schema_id, text, **more):
    slot = {"subject": subject, "version": version}
    return confluent({"keytype": "SCHEMA", **slot, "magic": 1}, {**slot, "id": schema_id, "schema": text, **more})
