"""Metadata and rules, over REST and through confluent-kafka's serializers."""

import pytest
from confluent_kafka import schema_registry as confluent
from confluent_kafka.schema_registry.avro import AvroDeserializer, AvroSerializer
from confluent_kafka.schema_registry.rule_registry import RuleRegistry
from confluent_kafka.serialization import MessageField, SerializationContext, SerializationError

from tests.support.registry import Api
from tests.support.schemas import field, record_text

V1, V2 = record_text(field("a")), record_text(field("a"), field("b", default=""))


def rules(*names, **more):
    return {"domainRules": [{"name": name, "type": "CEL", "expr": "true", **more} for name in names]}


def names(answer):
    return [rule["name"] for rule in answer["ruleSet"].get("domainRules", ())]


def properties(**values):
    return {"properties": values}


def test_they_are_part_of_a_schemas_identity_and_are_inherited():
    api = Api()
    assert api.register("s", V1, metadata={}, ruleSet={}) == api.register("s", V1) == 1
    assert api.register("s", "", ruleSet=rules("r"), metadata=properties(a="1", b="2")) == 2
    assert api.register("s", V1, ruleSet=rules("r", disabled=False, tags=[]), metadata=properties(b="2", a="1")) == 2
    assert api.register("s", V2) == api.register("s", V2) == api("POST /subjects/s", schema=V2)["id"] == 3
    inherited = Api(api.log)("GET /schemas/ids/3")
    assert (names(inherited), inherited["metadata"]) == (["r"], properties(a="1", b="2"))
    assert names(api("POST /subjects/s/versions", schema=V2, ruleSet={})) == []
    assert len({version["guid"] for version in api("GET /schemas")}) == 4


def test_defaults_go_under_and_overrides_on_top():
    api = Api()
    api("PUT /config", defaultMetadata=properties(owner="nobody", tier="3"), overrideRuleSet=rules("last"))
    api("PUT /config/s", overrideMetadata=properties(zone="eu"), defaultRuleSet=rules("first", "own"))
    api("PUT /config/s", compatibility="FULL")
    api = Api(api.log)
    sent = {"metadata": properties(owner="ann", zone="us"), "ruleSet": rules("last", "own", expr="false")}
    answer = api("POST /subjects/s/versions", schema=V1, **sent)
    assert answer["metadata"] == properties(owner="ann", tier="3", zone="eu")
    merged = [(rule["name"], rule["expr"]) for rule in answer["ruleSet"]["domainRules"]]
    assert merged == [("first", "true"), ("own", "false"), ("last", "true")]
    assert api.register("s", V1, **sent) == api.register("s", V1) == answer["id"]
    api("PUT /config/s", defaultRuleSet=None)
    assert api("GET /config/s") == {"compatibilityLevel": "FULL", "overrideMetadata": properties(zone="eu")}


def test_a_compatibility_group_is_compared_only_with_itself():
    api = Api()
    api("PUT /config/s", compatibilityGroup="major")
    assert api.register("s", '"int"', metadata=properties(major="1")) == 1
    assert api.register("s", '"string"') == 409
    assert api.register("s", '"string"', metadata=properties(major="2")) == 2
    assert api.register("s", '"long"', metadata=properties(major="1")) == 3
    assert api("GET /subjects/s/metadata?key=major&value=1")["version"] == 3
    assert api("GET /subjects/s/metadata?key=major&value=3") == 40403
    assert api("GET /subjects/s/metadata?key=major") == 400


def test_the_version_property_follows_the_version():
    api = Api()
    api.register("s", V1, metadata={"properties": {"confluent:version": "1"}})
    assert api("POST /subjects/s/versions", schema=V2)["metadata"] == {"properties": {"confluent:version": "2"}}
    assert [api.register("s", V1), api.register("s", V2)] == [1, 2]


@pytest.mark.parametrize(
    "rule_set", [rules("r", "r"), rules("r", mode="UPGRADE"), rules("r", type=None), rules("r", unheard="of")]
)
def test_a_rule_that_would_not_run_as_written_is_refused(rule_set):
    api = Api()
    assert api.register("s", V1, ruleSet=rule_set) == 42201
    assert api("PUT /config", defaultRuleSet=rule_set) in (422, 42201)
    assert api.log.records == []


@pytest.mark.parametrize("context", ["", "/contexts/.staging"])
def test_confluents_header_framing_and_cel_executor(registry, topic, context):
    from confluent_kafka.schema_registry.rules.cel.cel_executor import CelExecutor

    def client():
        return confluent.SchemaRegistryClient({"url": registry.url + context})

    executors = RuleRegistry()
    executors.register_executor(CelExecutor())
    kind, mode = confluent.RuleKind.CONDITION, confluent.RuleMode.WRITE
    rule = confluent.Rule("positive", "", kind, mode, "CEL", None, None, "message.price.cents > 0", None, None, False)
    owner = {"owner": "Ann & co"}
    schema = confluent.Schema(
        record_text(field("price", "Money")),
        references=[confluent.SchemaReference("Money", f"{topic}-money", 1)],
        metadata=confluent.Metadata(None, confluent.MetadataProperties(owner), None),
        rule_set=confluent.RuleSet(None, [rule]),
    )
    with client() as admin, client() as writer, client() as reader:
        admin.register_schema(f"{topic}-money", confluent.Schema(record_text(field("cents", "long"), name="Money")))
        guid = admin.register_schema_full_response(f"{topic}-value", schema).guid
        assert admin.lookup_schema(f"{topic}-value", schema).guid == guid
        settings = {
            "auto.register.schemas": False,
            "use.latest.with.metadata": owner,
            "schema.id.serializer": confluent.header_schema_id_serializer,
        }
        serialize = AvroSerializer(writer, None, conf=settings, rule_registry=executors)
        record = SerializationContext(topic, MessageField.VALUE, [])

        value = serialize({"price": {"cents": 2**41}}, record)

        assert (value, record.headers) == (
            b"\x80" * 6 + b"\1",
            [("__value_schema_id", b"\1" + bytes.fromhex(guid.replace("-", "")))],
        )
        assert AvroDeserializer(reader, rule_registry=executors)(value, record) == {"price": {"cents": 2**41}}
        with pytest.raises(SerializationError) as refusal:
            serialize({"price": {"cents": 0}}, record)
        assert str(refusal.value.__cause__) == "Rule expr failed: message.price.cents > 0"


def test_tags_that_it_would_drop_are_refused():
    api, tags = Api(), [{"schemaEntity": {"entityPath": "Order.a", "entityType": "sr_field"}, "tags": ["PII"]}]
    assert api.register("s", V1, schemaTagsToAdd=tags) == 42201
    assert "'schemaTagsToAdd' is not supported" in api.message
    assert api.register("s", V1, schemaTagsToAdd=[], schemaTagsToRemove=None) == 1


@pytest.mark.parametrize(("odd", "status"), [(b"1e999", 422), (b'"\xff"', 400)])
def test_an_odd_value_beside_the_metadata_is_a_refusal(odd, status):
    body = b'{"schema": "\\"int\\"", "metadata": {"odd": %b}}' % odd
    answer = Api().http.post("/subjects/s/versions", content=body, headers={"content-type": "application/json"})
    assert answer.json()["error_code"] == status
