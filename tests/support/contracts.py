"""Payments in three formats, their rules, and confluent-kafka's producers of them, careful or not."""

import json

from confluent_kafka.schema_registry import Schema, SchemaRegistryClient, header_schema_id_serializer
from confluent_kafka.schema_registry.avro import AvroSerializer
from confluent_kafka.schema_registry.json_schema import JSONSerializer
from confluent_kafka.schema_registry.protobuf import ProtobufSerializer
from confluent_kafka.schema_registry.rule_registry import RuleOverride, RuleRegistry
from confluent_kafka.schema_registry.rules.cel.cel_executor import CelExecutor
from confluent_kafka.schema_registry.rules.cel.cel_field_executor import CelFieldExecutor
from confluent_kafka.serialization import SerializationContext, SerializationError
from google.protobuf.message_factory import GetMessageClass

from emberlog import App, Contract
from emberlog_connectors.protobuf.files import parse_file
from emberlog_pipelines.backtest import backtest
from tests.support.avro import array, record
from tests.support.confluent import create_topic, produce

_TAGGED = {"confluent:tags": ["SHORT"]}
_AVRO = record("Payment", id="string", amount="long", note=("string", _TAGGED), paid="boolean", codes=array("string"))
_PROPERTIES = {
    "id": {"type": "string"},
    "amount": {"type": "integer"},
    "note": {"type": "string", **_TAGGED},
    "paid": {"type": "boolean"},
    "codes": {"type": "array", "items": {"type": "string"}},
}
SCHEMAS = {
    "AVRO": json.dumps(_AVRO),
    "JSON": json.dumps({"title": "Payment", "type": "object", "properties": _PROPERTIES}),
    "PROTOBUF": """syntax = "proto3";
        import "confluent/meta.proto";
        message Payment {
          string id = 1;
          int64 amount = 2;
          string note = 3 [(confluent.field_meta).tags = "SHORT"];
          bool paid = 4;
          repeated string codes = 5;
        }""",
}


def payment(id="p", amount=1, **fields):
    return {"id": id, "amount": amount, "note": "", "paid": True, "codes": [], **fields}


def rule(expr="message.amount > 0", name="rule", **more):
    return {"name": name, "kind": "CONDITION", "mode": "WRITE", "type": "CEL", "expr": expr, **more}


def contract(*rules, **more):
    return {"ruleSet": {"domainRules": list(rules)}, **more}


class Subject:
    """A topic of payments, and its subject."""

    def __init__(self, address, url, topic):
        self.address, self.url, self.topic, self.name, self.kind = address, url, topic, f"{topic}-value", "AVRO"
        self.client = SchemaRegistryClient({"url": url})
        create_topic(address, topic)

    def register(self, *rules, text=None, name=None, **more):
        fields = {"schema": text or SCHEMAS[self.kind], "schemaType": self.kind, **contract(*rules, **more)}
        return self.client.register_schema(name or self.name, Schema.from_dict(fields))

    def serializer(self, *, careful, in_header=False):
        """It writes with the version that is the latest at its first record."""
        conf = {"auto.register.schemas": False, "use.latest.version": True}
        conf |= {"schema.id.serializer": header_schema_id_serializer} if in_header else {}
        rules = RuleRegistry()
        for executor in (CelExecutor(), CelFieldExecutor()):
            rules.register_executor(executor)
            if not careful:
                rules.register_override(RuleOverride(executor.type(), None, None, disabled=True))
        options = {"schema_registry_client": SchemaRegistryClient({"url": self.url}), "conf": conf}
        if self.kind == "PROTOBUF":
            make = GetMessageClass(parse_file(SCHEMAS[self.kind], {}).message_types_by_name["Payment"])
            serialize = ProtobufSerializer(make, **options, rule_registry=rules)
        else:
            make, kind = dict, AvroSerializer if self.kind == "AVRO" else JSONSerializer
            serialize = kind(schema_str=None, **options, rule_registry=rules)
        return lambda fields, headers: serialize(make(**fields), SerializationContext(self.topic, "value", headers))

    def accepts(self, payments):
        """Tells for each payment whether a careful producer would send it."""
        serialize, answers = self.serializer(careful=True), []
        for each in payments:
            try:
                answers.append(bool(serialize(each, [])))
            except SerializationError:
                answers.append(False)
        return answers

    def send(self, *payments, in_header=False):
        serialize, headers = self.serializer(careful=False, in_header=in_header), []
        values = [serialize(each, headers := []) for each in payments]
        self.send_bytes(*values, headers=headers)

    def send_bytes(self, *values, **fields):
        assert not any(produce(self.address, self.topic, [(None, value) for value in values], **fields))

    def app(self, validator=None, settings=None, **options):
        app = App(self.topic, **{"bootstrap_servers": self.address, "registry_url": self.url, **(settings or {})})
        validators = [validator or Contract()]
        return app.validate(self.topic, id="id", validators=validators, into=f"{self.topic}-status", **options)

    def judged(self, validator=None, **options):
        """Backtests the topic, and returns each id's status and reasons."""
        (app := self.app(validator, **options)).prepare()
        return {each.id: " ".join((each.after.status, *each.after.reasons)) for each in backtest(app, lambda *_: None)}
