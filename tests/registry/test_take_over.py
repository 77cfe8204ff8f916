"""Contexts, and topics that another registry or an earlier release wrote."""

import json
from pathlib import Path

import pytest

from emberlog_registry.errors import RegistryError
from tests.support.registry import Api, confluent, confluent_schema
from tests.support.schemas import MemoryLog, field, record_text

LIVE, STAGED = record_text(field("amount"), field("fee")), record_text(field("fee"), field("amount"))
ENCRYPT = {"name": "pii", "kind": "TRANSFORM", "mode": "WRITEREAD", "type": "ENCRYPT", "tags": ["PII"]}
MONEY = {"name": "Money", "subject": "money", "version": 1}


def holding(*records):
    return Api(MemoryLog(records))


def config(subject, **settings):
    return confluent({"keytype": "CONFIG", "subject": subject, "magic": 0}, {"subject": subject, "ts": 1, **settings})


def test_ids_are_per_context():
    api = holding(confluent_schema(":.staging:pay-value", 1, 1, STAGED), confluent_schema("pay-value", 1, 1, LIVE))
    for route, text in {
        "/schemas/ids/1": LIVE,
        "/schemas/ids/1?subject=pay-value": LIVE,
        "/schemas/ids/1?subject=unknown": LIVE,
        "/contexts/:.:/schemas/ids/1": LIVE,
        "/contexts/.staging/schemas/ids/1?subject=:.:pay-value": LIVE,
        "/schemas/ids/1?subject=:.staging:pay-value": STAGED,
        "/schemas/ids/1?subject=:.staging:": STAGED,
        "/contexts/.staging/schemas/ids/1": STAGED,
        "/contexts/staging/schemas/ids/1?subject=pay-value": STAGED,
        "/contexts/:.staging:/subjects/pay-value/versions/1": STAGED,
    }.items():
        assert api(f"GET {route}")["schema"] == text, route
    assert api("GET /contexts/.other/schemas/ids/1") == 40403
    assert api("GET /schemas/ids/1/subjects") == ["pay-value"]
    assert api("GET /contexts") == [".", ".staging"]
    every = [":.staging:pay-value", "pay-value"]
    assert api("GET /subjects") == api("GET /subjects?subjectPrefix=:*:") == every
    assert [version["subject"] for version in api("GET /schemas?subjectPrefix=:*:pay")] == every
    assert api("GET /contexts/.staging/subjects") == api("GET /subjects?subjectPrefix=:.staging:") == every[:1]
    assert api("GET /subjects?subjectPrefix=") == every[1:]

    assert api.register(":.:copy", LIVE) == 1
    assert api.register(":.staging:copy", LIVE) == 2
    assert api("GET /schemas/ids/2") == 40403
    guid = api("GET /schemas/ids/2?subject=copy")["guid"]
    assert api(f"GET /schemas/guids/{guid}/ids") == [{"context": ".", "id": 1}, {"context": ".staging", "id": 2}]
    assert api.register(":.staging:", LIVE) == api.register(":*:s", LIVE) == 42208


def test_a_reference_means_its_own_context():
    def money(size):
        return json.dumps({"type": "fixed", "name": "Money", "size": size})

    api = holding(
        confluent_schema("money", 1, 1, money(4)),
        confluent_schema(":.eu:money", 1, 1, money(8)),
        confluent_schema(":.eu:pay", 1, 2, '["Money"]', references=[MONEY]),
    )
    assert api("GET /contexts/.eu/schemas/ids/2/schema?format=resolved")[0]["size"] == 8
    assert api("POST /contexts/.eu/subjects/pay", schema='["Money"]', references=[MONEY])["id"] == 2
    assert api("DELETE /subjects/:.eu:money") == 42206
    assert api.register(":.eu:old", '["Money"]', references=[MONEY | {"subject": ":.:money"}]) == 3
    assert api("GET /subjects/money/versions/1/referencedby") == [3]
    assert Api(api.log)("GET /contexts/.eu/schemas/ids/3/schema?format=resolved")[0]["size"] == 4


def test_a_context_has_settings_of_its_own():
    api = holding(confluent_schema("s", 1, 1, '"int"'), config(":.__GLOBAL:", compatibilityLevel="FULL"))
    api("PUT /contexts/.new/config", compatibility="NONE")
    assert api("GET /config/:.new:s?defaultToGlobal=true") == {"compatibilityLevel": "NONE"}
    assert api("GET /config") == {"compatibilityLevel": "FULL"}
    assert api("PUT /mode/:.new:", mode="IMPORT") == {"mode": "IMPORT"}
    assert api.register(":.new:s", '"long"', id=1) == 1
    assert api.register("t", '"long"', id=2) == api.register(":.new:t", '"int"', id=1) == 42205


def test_guids_are_confluents_and_a_stored_one_is_kept():
    kept, imported = "0" * 8 + "-0000" * 3 + "-" + "0" * 11 + "1", "f" * 8 + "-ffff" * 3 + "-" + "f" * 12
    api = holding(confluent_schema("kept", 1, 1, '"int"', guid=kept))
    # The GUID is from an answer of Confluent's registry.
    fields = [field("message"), field("timestamp", "long")]
    text = json.dumps({"type": "record", "name": "TestRecord", "namespace": "com.example", "fields": fields})
    assert api("POST /subjects/s/versions", schema=text)["guid"] == "5c6c5f26-e876-e5ab-02b0-8d9bebbc90d7"
    assert api("POST /subjects/t/versions", schema='{"type": "int"}')["guid"] == kept
    api("PUT /mode/u", mode="IMPORT")
    assert api.register("u", '"long"', id=9, guid=kept) == 42205
    assert api.register("u", '"long"', id=9, guid="x") == 42201
    api.register("u", '"long"', id=9, guid=imported)
    api("DELETE /subjects/u")
    assert Api(api.log)(f"GET /schemas/guids/{imported.upper()}")["schema"] == '"long"'
    assert api("GET /schemas/guids/nothing") == 40403


def test_schemas_that_confluent_hashes_alike_get_different_guids():
    api = Api()
    bodies = [
        {},
        {"schemaType": "JSON"},
        {"metadata": {"properties": {"ab": "c"}}},
        {"metadata": {"properties": {"a": "bc"}}},
    ]
    answers = [api(f"POST /subjects/{n}/versions", schema='{"type":"string"}', **body) for n, body in enumerate(bodies)]
    assert len({answer["guid"] for answer in answers}) == len(bodies)


def test_stored_rules_are_served_and_outlive_a_soft_delete():
    contract = {"metadata": {"tags": {"**.ssn": ["PII"]}}, "ruleSet": {"domainRules": [ENCRYPT], "enableAt": "ALL"}}
    api = holding(confluent_schema("s", 1, 1, LIVE, **contract))
    served = api("GET /schemas/ids/1")
    assert served.items() >= contract.items()
    assert api("POST /subjects/s", schema=LIVE)["id"] == api.register("s", LIVE) == 1
    api("DELETE /subjects/s/versions/1")
    assert Api(api.log)("GET /schemas/ids/1") == served


def test_only_a_new_schema_is_held_to_the_check_of_defaults():
    loose = record_text(field("a", default=None))
    api = holding(confluent_schema("s", 1, 1, loose))
    assert api("POST /subjects/s", schema=loose)["id"] == api.register("s", loose) == api.register("t", loose) == 1
    assert api.register("s", record_text(field("a"), field("b", default=""))) == 2
    other = record_text(field("c", default=None))
    assert api.register("u", other) == api("POST /compatibility/subjects/u/versions", schema=other) == 42201
    api("PUT /mode/u", mode="IMPORT")
    assert api.register("u", other, id=7) == 7


def test_protobuf_in_another_layout_is_the_same_schema():
    text = 'syntax = "proto3";\n\n\nmessage   Pay {\n\tint64 cents=1;\n}\n'
    api = holding(confluent_schema("s", 1, 4, text, schemaType="PROTOBUF"))
    serialized = api("GET /schemas/ids/4?format=serialized")["schema"]
    assert "message" not in serialized
    assert api.register("s", serialized, schemaType="PROTOBUF") == 4
    assert api("POST /subjects/s", schema=text, schemaType="PROTOBUF")["schema"] == text


@pytest.mark.parametrize(
    ("record", "named"),
    [
        (config("s", alias="other"), "'alias' is not supported"),
        (confluent({"keytype": "ASSOC", "subject": "s", "magic": 0}, {"guid": "x"}), "ASSOC.*not supported"),
        (confluent({"keytype": "MODE", "subject": "s", "magic": 0}, {"mode": "FORWARD"}), "FORWARD"),
        (confluent_schema("s", 1, 2, LIVE, metadata={"properties": {"__enc__": "true"}}), "encrypted"),
        (confluent_schema("s", 1, 2, LIVE, ruleSet={"domainRules": [ENCRYPT | {"when": "x"}]}), "domainRules.when"),
        (confluent_schema("s", 1, 2, ""), "lacks an id or a schema"),
        (
            confluent_schema("s", 1, 1, STAGED),
            "id 1 stands for different schemas: version 1 of 'pay', version 1 of 's'",
        ),
    ],
)
def test_what_it_would_serve_wrongly_stops_it_until_it_is_removed(record, named):
    sound = [confluent_schema("pay", 1, 1, LIVE), config(None, validateFields=False)]
    with pytest.raises(RegistryError, match=named):
        holding(*sound, record)
    assert holding(*sound, record, type(record)(record.key, None))("GET /subjects") == ["pay"]


def test_a_topic_of_the_first_release_serves_the_same_ids():
    lines = (Path(__file__).parents[1] / "stored/schemas-0.1.0.jsonl").read_text().splitlines()
    written = [json.loads(line) for line in lines]
    api = holding(*(confluent(**record) for record in written))
    for schema_id in range(1, 6):
        first = next(one["value"] for one in written if one["value"].get("id") == schema_id)
        served = api(f"GET /schemas/ids/{schema_id}")
        assert (served["schema"], served.get("schemaType")) == (first["schema"], first.get("schemaType"))
        assert api(f"GET /schemas/guids/{served['guid']}") == served
    assert api("GET /schemas/ids/6") == 40403
    assert api("GET /config/avro") == {"compatibilityLevel": "FULL"}
    assert [api.register("respelled", '"string"'), api.register("new", '"long"')] == [3, 7]
    # That release took this subject for a name like any other.
    api("DELETE /subjects/:.staging:pay-value")
    assert Api(api.log)("GET /schemas/ids/2/schema?format=resolved")["items"]["name"] == "Money"
