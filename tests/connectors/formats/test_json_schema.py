import json

import jsonschema
import pyarrow as pa
import pytest
from confluent_kafka.schema_registry import SchemaRegistryClient
from confluent_kafka.schema_registry.json_schema import JSONDeserializer, JSONSerializer
from confluent_kafka.serialization import MessageField, SerializationContext
from hypothesis import given, settings
from hypothesis import strategies as st

from emberlog import EmberlogError
from emberlog_connectors.formats import Format
from emberlog_connectors.registry import registry_client
from emberlog_registry.model import Reference
from tests.support import avro
from tests.support.formats import DOCUMENTS, decode, encode

DRAFT = {"$schema": "http://json-schema.org/draft-07/schema#"}
LEAVES = [
    {},
    {"type": "integer", "minimum": 0},
    {"type": ["number", "null"], "multipleOf": 2},
    {"type": "string", "maxLength": 1, "format": "email"},
    {"type": ["string", "boolean"]},
    {"type": "boolean"},
    {"enum": [1, 2.0, None]},
    {"not": {"type": "null"}},
]
SCHEMAS = st.recursive(
    st.sampled_from(LEAVES),
    lambda inner: st.one_of(
        st.builds(lambda item: {"type": "array", "items": item}, inner),
        st.builds(lambda item: {"type": "object", "additionalProperties": item}, inner),
        st.builds(lambda item: {"oneOf": [{"type": "null"}, item]}, inner),
        st.builds(
            lambda word, both: {word: both},
            st.sampled_from(["allOf", "anyOf"]),
            st.lists(inner, min_size=2, max_size=2),
        ),
        st.fixed_dictionaries(
            {"type": st.just("object"), "properties": st.dictionaries(st.sampled_from("ab"), inner, min_size=1)},
            optional={"required": st.just(["a"]), "additionalProperties": st.booleans()},
        ),
    ),
    max_leaves=4,
)


def thing(**properties):
    return {"type": "object", "title": "Thing", "properties": properties, "additionalProperties": False}


def framed(format, document):
    return format.schema_id.to_bytes(5) + json.dumps(document).encode()


def projected(shape, value, document):
    """Whether the columns hold what the document has for them."""
    if value is None or shape.raw:
        return document == (value and json.loads(value))
    if shape.fields:
        return all(projected(field, value[name], document.get(name)) for name, field in shape.fields.items())
    if shape.children:
        keys = document if isinstance(document, dict) else range(len(document))
        return len(value) == len(document) and all(projected(shape.children[0], value[k], document[k]) for k in keys)
    return value == document


@settings(max_examples=120)
@given(SCHEMAS, st.lists(DOCUMENTS, min_size=8, max_size=8))
def test_a_record_is_bad_exactly_if_jsonschema_says_so(inner, documents):
    schema, documents = DRAFT | thing(v=inner), [{"v": document} for document in documents]
    format = Format("json", schema)
    values, errors = decode(format, [json.dumps(document).encode() for document in documents])
    for document, value, error in zip(documents, values, errors, strict=True):
        assert (error is None) == (value is not None) == jsonschema.Draft7Validator(schema).is_valid(document)
        assert error or projected(format.shape(), value, document)


def test_confluents_serializers_agree_with_ours(registry, topic):
    schema = thing(id={"type": "string"}, n={"type": ["integer", "null"]}) | {"required": ["id", "n"]}
    client, context = SchemaRegistryClient({"url": registry.url}), SerializationContext(topic, MessageField.VALUE)
    rows = [{"id": "é", "n": 2**53 + 1}, {"id": "", "n": None}]
    serialize = JSONSerializer(json.dumps(schema), client)
    records = [serialize(row, context) for row in rows]
    format = Format().resolve([topic], registry.connection)
    assert decode(format, records, registry.url)[0] == rows
    deserialize = JSONDeserializer(json.dumps(schema), schema_registry_client=client)
    assert [deserialize(record, context) for record in encode(format, pa.array(rows))] == rows


def test_each_record_is_held_to_its_own_version(registry, topic):
    old = Format(schema=thing(n={"type": "integer", "maximum": 5})).register(topic, registry.connection)
    new = Format(schema=thing(n={"type": "integer"}, s={"type": "string"})).register(topic, registry.connection)
    other = Format(schema=avro.record(n="int")).register(f"{topic}-avro", registry.connection)
    records = [framed(old, {"n": 1}), framed(old, {"n": 9}), framed(new, {"n": 9, "s": "x"}), None]
    records += [framed(new, {"n": 1})[:-1], b'{"n": 1}', b"", framed(other, {}), b"\0\x7f\0\0\0{}"]
    values, errors = decode(new, records, registry.url)
    assert values == [{"n": 1, "s": None}, None, {"n": 9, "s": "x"}, *[None] * 6]
    expected = [
        None,
        "field n: 9 is greater",
        None,
        None,
        "not JSON",
        "zero byte",
        "zero byte",
        "not JSON Schema",
        "no schema",
    ]
    assert all(error == part or part in error for error, part in zip(errors, expected, strict=True)), errors
    assert "JSON Schema, not Avro" in decode(other, records[:1], registry.url)[1][0]
    with pytest.raises(EmberlogError, match="field n: 9 is greater"):
        encode(old, pa.array([{"n": 9}]))


def test_references_are_followed_and_recursion_is_kept_as_text(registry, topic):
    client = registry_client(registry.connection)
    client.register(f"{topic}-part", json.dumps(thing(n={"type": "integer", "minimum": 1})), "JSON")
    schema = thing(part={"$ref": "part.json"}, next={"$ref": "#"})
    client.register(f"{topic}-value", json.dumps(schema), "JSON", [Reference("part.json", f"{topic}-part", 1)])
    format = Format().resolve([topic], registry.connection).register(topic, registry.connection)
    values, errors = decode(format, [framed(format, {"part": {"n": n}, "next": {}}) for n in (1, 0)], registry.url)
    assert values == [{"part": {"n": 1}, "next": "{}"}, None]
    assert errors[1].startswith("field part.n: ")
    kind = pa.struct({"part": pa.struct({"n": "int64"}), "next": "string"})
    assert encode(format, pa.array(values[:1], kind))[0][5:] == b'{"part":{"n":1},"next":{}}'


def test_a_ref_is_never_fetched(tmp_path, registry):
    (tmp_path / "part.json").write_text("{}")
    for ref in ((tmp_path / "part.json").as_uri(), f"{registry.url}/config"):
        with pytest.raises(EmberlogError, match="not among the schema's references"):
            Format("json", thing(a={"$ref": ref})).resolve([], None)


def test_a_schema_that_doubles_at_every_level_is_refused():
    levels = {
        f"l{n}": thing(a={"$ref": f"#/definitions/l{n + 1}"}, b={"$ref": f"#/definitions/l{n + 1}"}) for n in range(40)
    }
    with pytest.raises(EmberlogError, match="expands to more than"):
        Format("json", thing(a={"$ref": "#/definitions/l0"}) | {"definitions": levels | {"l40": {}}}).resolve([], None)
