import msgspec
import pyarrow as pa
import pytest
from hypothesis import given

from emberlog_connectors.avro import AvroDecoder
from emberlog_pipelines.api.records import field_as_text, to_records
from tests.support.avro import frame, record, schemas_with_rows


def records(schema, rows, skip=0):
    values, _ = AvroDecoder(schema, lambda _: schema).decode(pa.array([frame(schema, row) for row in rows]))
    return to_records(values[skip:], [None] * (len(rows) - skip))


def plain(value):
    if isinstance(value, msgspec.Struct):
        value = {name: field for name, field in msgspec.structs.asdict(value).items() if not name.startswith("_")}
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    return list(map(plain, value)) if isinstance(value, tuple) else value


@given(schemas_with_rows())
def test_validators_see_the_values_that_were_written(case):
    schema, rows = case
    assert [plain(each) for each in records(schema, [rows[0], *rows], skip=1)] == rows


def test_a_record_is_read_only_and_prints_its_fields():
    (order,) = records(
        record(id="string", count="long", **{"from": "int"}), [{"id": "a", "count": 2**53 + 1, "from": 3}]
    )
    assert repr(order) == "Record(id='a', count=9007199254740993, from=3)"
    with pytest.raises(AttributeError):
        order.id = "b"


def test_a_key_may_be_a_field_whose_name_has_dots():
    values = pa.array([{"ev.code": 1, "ev": {"kind": "a", "a.b": {"c": 2}}}])
    assert [field_as_text(values, path)[0].as_py() for path in ("ev.code", "ev.kind", "ev.a.b.c")] == ["1", "a", "2"]


def test_a_field_may_have_a_name_that_python_cannot_spell():
    fields = {"id": "a", "user-id": 1, "@time": 2, "unit price": 3, "__deleted": False}
    (event,) = to_records(pa.array([fields]), [None])
    assert {name: getattr(event, name) for name in fields} == fields
    assert repr(event) == "Record(id='a', user-id=1, @time=2, unit price=3, __deleted=False)"
