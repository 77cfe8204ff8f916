"""However an integer id is spelt, `forget` finds its key."""

import json
from decimal import Decimal

import pyarrow as pa
import pytest

from emberlog import EmberlogError, encrypt_personal
from emberlog_common.kafka.connection import Connection
from emberlog_connectors.formats import Format
from emberlog_connectors.personal.forgetting import delete_keys

SCHEMA = {"type": "object", "properties": {"id": {"type": "integer"}, "email": {"type": "string", "personal": "id"}}}
FORMAT = Format("json", SCHEMA)


def from_python(record, address):
    return json.dumps(encrypt_personal([record], SCHEMA, address)[0], default=int).encode()


def from_columns(record, address):
    return FORMAT.encoder(Connection(address)).encode(pa.array([record]))[0].as_py()


@pytest.mark.parametrize("write", [from_python, from_columns])
@pytest.mark.parametrize(
    ("id", "person"), [(90417.0, "90417"), (Decimal("90418.00"), "90418"), (4e15, "4000000000000000")]
)
def test_a_whole_number_is_forgotten_as_an_integer(broker, write, id, person):
    stored = pa.array([write({"id": id, "email": "ada@example.org"}, broker.address)])
    decoder = FORMAT.decoder(Connection(broker.address))
    assert decoder.decode(stored)[0].to_pylist() == [{"id": int(person), "email": "ada@example.org"}]
    delete_keys(Connection(broker.address), [person])
    assert decoder.decode(stored)[0].to_pylist() == [{"id": int(person), "email": None}]


@pytest.mark.parametrize("write", [from_python, from_columns])
@pytest.mark.parametrize("id", [7.5, float("nan"), 1e300])
def test_another_number_is_no_id(broker, write, id):
    with pytest.raises(EmberlogError, match="field email: its person's id must be a string or an integer"):
        write({"id": id, "email": "ada@example.org"}, broker.address)
