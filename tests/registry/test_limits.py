"""Schemas that are small to send and costly to understand are refused, by a process with little memory and time."""

import resource
import subprocess
import sys
import time
from pathlib import Path

from emberlog_registry.formats.document import dump
from tests.support.avro import record
from tests.support.registry import Api

HEADROOM_MB, CPU_SECONDS = 400, 60


def doubling_defaults():
    schema = record("R0", a=("int", {"default": 1}))
    for level in range(1, 30):
        schema = record(f"R{level}", a=(schema, {"default": {}}), b=(f"R{level - 1}", {"default": {}}))
    return schema


def doubling_references():
    levels = {f"d{n}": {"allOf": [{"$ref": f"#/definitions/d{n + 1}"}] * 2} for n in range(60)}
    return {"definitions": levels | {"d60": {}}, "$ref": "#/definitions/d0"}


def cases():
    """Yields a type, a schema and what its refusal says."""
    uses = {f"f{n}": "T" for n in range(9000)}
    for namespace, reason in ((250_000, "name is longer"), (990, "8,000,000 characters")):
        yield "AVRO", record(first=record("T"), **uses) | {"namespace": "n" * namespace}, reason
    yield "AVRO", doubling_defaults(), "defaults expand"
    yield "AVRO", '{"type":"array","items":' * 20_000 + '"int"' + "}" * 20_000, "nests deeper"
    yield "JSON", '{"not":' * 50_000 + "{}" + "}" * 50_000, "nests deeper"
    yield "JSON", doubling_references(), "more than 50,000 schemas"
    chain = {f"{n}": {"$ref": f"#/definitions/{n + 1}"} for n in range(2000)}
    yield "JSON", {"definitions": chain | {"2000": {}}}, "nests deeper"
    yield "JSON", {"pattern": "((a{1000}){1000}){1000}"}, "too large"
    yield "JSON", {"enum": [{"n": n} for n in range(20_000)]}, "2,000 entries"
    yield "PROTOBUF", "message M {" * 40_000 + "}" * 40_000, "nests deeper"
    option = 'import "google/protobuf/descriptor.proto"; message N { optional N n = 1; }'
    option += "extend google.protobuf.FileOptions { optional N n = 5000; }"
    yield "PROTOBUF", option + "option (n) = {" + "n<" * 100_000 + ">" * 100_000 + "};", ""
    yield "PROTOBUF", option + "option (n)" + ".n" * 20_000 + " = {};", ""
    fields = "".join(f"int32 f{number}={number};" for number in range(1, 15_000))
    yield "PROTOBUF", f'syntax = "proto3"; message {"M" * 200_000} {{ {fields} }}', "limit"
    for kind in ("AVRO", "JSON", "PROTOBUF"):
        yield kind, " " * 600_000 + "{}", "the limit is 524,288"


def refuse_each():
    api = Api()
    api.register("warm", "{}", schemaType="JSON")
    used = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (used + HEADROOM_MB * 2**20,) * 2)
    resource.setrlimit(resource.RLIMIT_CPU, (CPU_SECONDS,) * 2)
    for kind, schema, reason in cases():
        started = time.monotonic()
        code = api.register("s", schema if isinstance(schema, str) else dump(schema), schemaType=kind)
        print(kind, code, f"{time.monotonic() - started:.2f} s", api.message[:200], flush=True)
        assert code in (42201, 42209)
        assert reason in api.message


def test_each_is_refused_under_a_cap():
    command = [sys.executable, "-c", "from tests.registry.test_limits import refuse_each; refuse_each()"]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
