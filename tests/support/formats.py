"""Runs a format's codecs over plain lists."""

import pickle

import msgspec
import pyarrow as pa
from hypothesis import strategies as st

from emberlog_common.kafka.connection import Connection
from emberlog_connectors.formats import Format

_LEAVES = st.none() | st.booleans() | st.integers(-5, 5) | st.sampled_from([0.5, 2.0, -1e10]) | st.text(max_size=3)
DOCUMENTS = st.recursive(
    _LEAVES,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from("abc"), inner, max_size=3),
    max_leaves=6,
)


def shipped(format):
    """As a task gets it."""
    return pickle.loads(pickle.dumps(msgspec.json.decode(msgspec.json.encode(format), type=Format)))


def decode(format, records, url="", keys=""):
    decoder = shipped(format).decoder(Connection(keys, url))
    values, errors = decoder.decode(pa.array([b"cut off", *records], pa.binary())[1:])
    values.validate(full=True)
    assert values.type == decoder.type == format.arrow_type()
    return values.to_pylist(maps_as_pydicts="strict"), errors.to_pylist()


def encode(format, values, keys=""):
    return shipped(format).encoder(Connection(keys)).encode(values).to_pylist()
