import hashlib
import json
import uuid

import pytest

from emberlog_registry.model import CompatibilityLevel
from emberlog_registry.rest.requests import MAX_BODY_BYTES, MEDIA_TYPE
from tests.support.registry import Api
from tests.support.schemas import field, record, record_text

V1 = record_text(field("a"))
V2 = record_text(field("a"), field("b", default=""))
MONEY = record_text(field("cents", "long"), name="shop.Money")
PRICED = {
    "schema": record_text(field("price", "shop.Money")),
    "references": [{"name": "shop.Money", "subject": "money", "version": 1}],
}


@pytest.fixture
def api():
    return Api()


def test_register_and_fetch(api):
    assert [api.register("s", V1), api.register("s", V2), api.register("s", V1), api.register("t", V2)] == [1, 2, 1, 2]
    compact = json.dumps(json.loads(V2), separators=(",", ":"))
    assert api("GET /subjects") == ["s", "t"]
    assert api("GET /subjects?offset=1&limit=1") == api("GET /subjects?subjectPrefix=t") == ["t"]
    assert api("GET /subjects/s/versions") == [1, 2]
    guid = str(uuid.UUID(hashlib.md5(compact.encode()).hexdigest()))
    assert api("GET /schemas/ids/2") == api(f"GET /schemas/guids/{guid}") == {"guid": guid, "schema": compact}
    assert api("GET /schemas/ids/2/schema") == api("GET /subjects/s/versions/2/schema") == json.loads(V2)
    assert api("GET /schemas/ids/2/subjects") == ["s", "t"]
    assert api("GET /schemas/ids/2/versions") == [{"subject": "s", "version": 2}, {"subject": "t", "version": 1}]
    latest = {"subject": "s", "version": 2, "id": 2, "guid": guid, "schema": compact}
    assert api("GET /subjects/s/versions/latest") == api("POST /subjects/s", schema=V2) == latest
    assert api("GET /schemas?latestOnly=true&subjectPrefix=s") == [latest]


def test_error_codes(api):
    api.register("s", V1)
    assert api("GET /subjects/nope/versions") == api("POST /subjects/nope", schema=V1) == 40401
    assert api("GET /subjects/s/versions/2") == 40402
    assert api("GET /schemas/ids/9") == api("POST /subjects/s", schema=V2) == 40403
    assert api("GET /subjects/s/versions/0") == api("GET /subjects/s/versions/one") == 42202
    assert api.register("s", "{") == api.register("s", "") == api.register("s", V1, schemaType="XML") == 42201
    assert api.register("s", V2, ruleSet={"domainRules": [{"name": "encrypt"}]}) == 42201
    assert api.register("s", 7) == 422
    assert api.register("a%1Bb", V1) == api.register("%FF", V1) == 42208
    assert api("PUT /config", compatibility="SIDEWAYS") == 42203
    assert api("PUT /config", compatibility="FULL", alias="other") == 422
    assert api("PUT /mode", mode="SLEEP") == 42204
    assert api("GET /nothing") == api("GET /schemas/ids/x") == 404
    assert api("GET /subjects?deleted=maybe") == 400
    assert api.register("s", record_text(field("a"), field("price"))) == 409
    assert "field 'price'" in api.message
    assert api("GET /subjects/s/versions") == [1]


@pytest.mark.parametrize(
    ("content", "content_type", "status"),
    [
        (json.dumps({"schema": V1}), "text/plain", 415),
        ("{", MEDIA_TYPE, 400),
        ('{"x":' + "[" * 100_000, MEDIA_TYPE, 400),
        (" " * (MAX_BODY_BYTES + 1), MEDIA_TYPE, 413),
    ],
    ids=["form", "broken", "deep", "large"],
)
def test_bad_bodies(api, content, content_type, status):
    response = api.http.post("/subjects/s/versions", content=content, headers={"content-type": content_type})
    assert response.status_code == response.json()["error_code"] == status


def test_a_subject_may_hold_any_printable_character(api):
    assert api.register("a%2Fversions%20%C3%A9%2541", V1) == 1
    assert api("GET /subjects") == ["a/versions é%41"]


def test_normalize_decides_the_stored_text(api):
    api("POST /subjects/s/versions?normalize=true", schema=record_text(field("a", {"type": "int"}), namespace="n"))
    assert (
        api("GET /schemas/ids/1")["schema"] == '{"fields":[{"name":"a","type":"int"}],"name":"n.Order","type":"record"}'
    )


WITH, OPTIONAL, WITHOUT = record_text(field("a")), record_text(field("a", default="")), record_text()
AS_JSON_SCHEMA = {
    WITH: '{"properties": {"a": {}}, "required": ["a"]}',
    OPTIONAL: '{"properties": {"a": {"default": ""}}, "required": ["a"]}',
    WITHOUT: "{}",
}


@pytest.mark.parametrize("schema_type", ["AVRO", "JSON"])
@pytest.mark.parametrize(
    ("history", "accepted_by"),
    [
        ([WITHOUT, OPTIONAL], set(CompatibilityLevel)),
        ([WITHOUT, WITH], {"NONE", "FORWARD", "FORWARD_TRANSITIVE"}),
        ([WITH, WITHOUT], {"NONE", "BACKWARD", "BACKWARD_TRANSITIVE"}),
        ([WITHOUT, OPTIONAL, WITH], set(CompatibilityLevel) - {"BACKWARD_TRANSITIVE", "FULL_TRANSITIVE"}),
        ([WITH, OPTIONAL, WITHOUT], set(CompatibilityLevel) - {"FORWARD_TRANSITIVE", "FULL_TRANSITIVE"}),
    ],
)
def test_each_level(api, schema_type, history, accepted_by):
    *earlier, new = (
        {"schema": text if schema_type == "AVRO" else AS_JSON_SCHEMA[text], "schemaType": schema_type}
        for text in history
    )
    for level in CompatibilityLevel:
        assert all(api.register(level, **schema) < 10 for schema in earlier)
        api(f"PUT /config/{level}", compatibility=level)
        verdict = api(f"POST /compatibility/subjects/{level}/versions?verbose=true", **new)
        assert verdict["is_compatible"] == (not verdict["messages"]) == (level in accepted_by)
        assert (api.register(level, **new) != 409) == (level in accepted_by)


def test_a_check_against_one_version(api):
    assert api("POST /compatibility/subjects/s/versions/latest", schema=WITH) == {"is_compatible": True}
    api.register("s", WITHOUT)
    api.register("s", OPTIONAL)
    assert api("POST /compatibility/subjects/s/versions/latest", schema=WITH) == {"is_compatible": True}
    assert api("POST /compatibility/subjects/s/versions/1", schema=WITH) == {"is_compatible": False}
    assert api("POST /compatibility/subjects/s/versions/3", schema=WITH) == 40402
    assert api("POST /compatibility/subjects/unknown/versions/1", schema=WITH) == 40402


def test_config(api):
    assert api("GET /config") == api("GET /config/s?defaultToGlobal=true") == {"compatibilityLevel": "BACKWARD"}
    assert api("GET /config/s") == 40408
    assert api("PUT /config", compatibility="full") == {"compatibility": "FULL"}
    api("PUT /config/s", compatibility="NONE")
    assert api("GET /config/s") == api("DELETE /config/s") == {"compatibilityLevel": "NONE"}
    assert api("GET /config/s?defaultToGlobal=true") == api("DELETE /config") == {"compatibilityLevel": "FULL"}
    assert api("GET /config") == {"compatibilityLevel": "BACKWARD"}


def test_deleting_a_version(api):
    api.register("s", V1)
    api.register("s", V2)
    assert api("DELETE /subjects/s/versions/2?permanent=true") == 40407
    assert api("DELETE /subjects/s/versions/latest") == 2
    assert api("DELETE /subjects/s/versions/2") == 40406
    assert api("GET /subjects/s/versions") == [1]
    assert api("GET /subjects/s/versions?deletedOnly=true") == [2]
    assert api("GET /subjects/s/versions/2?deleted=true")["schema"] == api("GET /schemas/ids/2")["schema"]
    assert api("DELETE /subjects/s/versions/2?permanent=true") == 2
    assert api("GET /schemas/ids/2") == 40403
    assert api.register("s", V2) == 3


def test_deleting_a_subject(api):
    api.register("s", V1)
    api("PUT /config/s", compatibility="NONE")
    assert api("DELETE /subjects/s?permanent=true") == 40405
    assert api("DELETE /subjects/s") == [1]
    assert api("DELETE /subjects/s") == 40404
    assert (api("GET /subjects"), api("GET /subjects?deleted=true"), api("GET /config/s")) == ([], ["s"], 40408)
    assert api.register("s", V1) == 1
    assert api("GET /subjects/s/versions") == api("DELETE /subjects/s") == [2]
    assert api("DELETE /subjects/s?permanent=true") == [1, 2]
    assert api("DELETE /subjects/s") == 40401


def test_references(api):
    assert api.register("s", **PRICED) == 42201
    api.register("money", MONEY)
    assert api.register("s", PRICED["schema"]) == 42201
    assert api.register("s", **PRICED) == 2
    assert api("GET /schemas/ids/2")["references"] == PRICED["references"]
    assert api("GET /schemas/ids/2/schema?format=resolved") == record(field("price", json.loads(MONEY)))
    assert api("GET /subjects/money/versions/1/referencedby") == [2]
    assert api("DELETE /subjects/money") == api("DELETE /subjects/money/versions/1") == 42206
    api("DELETE /subjects/s")
    assert api("DELETE /subjects/money") == [1]
    assert api("DELETE /subjects/money?permanent=true") == 42206


def test_compatibility_looks_through_references(api):
    api("PUT /config/money", compatibility="NONE")
    api.register("money", MONEY)
    api.register("s", **PRICED)
    api.register("money", record_text(field("cents", "int"), name="shop.Money"))
    latest = [{"name": "shop.Money", "subject": "money", "version": -1}]
    assert api.register("s", PRICED["schema"], references=latest) == 409
    assert "field 'price.cents'" in api.message


def test_import_keeps_ids_and_versions(api):
    assert api.register("s", V1, id=40) == 42205
    assert api("PUT /mode", mode="IMPORT") == api("GET /mode") == {"mode": "IMPORT"}
    assert api.register("s", V1) == 42205
    assert api.register("s", V1, id=40, version=3) == api.register("s", V1, id=40, version=3) == 40
    assert api.register("s", '"int"', id=12, version=5) == 12
    assert api.register("t", V2, id=40) == api.register("s", V2, id=41, version=3) == 42205
    api("PUT /mode", mode="READWRITE")
    assert api.register("t", V2) == 41
    assert api("GET /subjects/s/versions") == [3, 5]
    assert api("PUT /mode", mode="IMPORT") == 42205
    assert api("PUT /mode?force=true", mode="IMPORT") == {"mode": "IMPORT"}


def test_read_only(api):
    api.register("s", V1)
    api("PUT /mode", mode="READONLY")
    assert api.register("s", V1) == 1
    assert api.register("s", V2) == api("DELETE /subjects/s") == api("PUT /config/s", compatibility="NONE") == 42205
    assert api("GET /mode/s") == 40409
    api("PUT /mode/s", mode="READWRITE")
    assert api.register("s", V2) == 2
    api("PUT /mode", mode="READONLY_OVERRIDE")
    assert api("DELETE /subjects/s") == 42205
