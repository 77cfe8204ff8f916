import json
import signal
import subprocess
import sys

import httpx
import pytest
from typer.testing import CliRunner

from emberlog.cli.main import build
from emberlog_common.kafka.connection import Connection
from emberlog_registry.client import NotFoundError, RegistryClient, RegistryError
from tests.support.schemas import field, record


@pytest.fixture
def schema(registry):
    def run(*arguments, exit_code=0):
        command = ["schema", *map(str, arguments), "--registry-url", registry.url]
        result = CliRunner().invoke(build(), command, catch_exceptions=False)
        assert result.exit_code == exit_code, result.output
        return json.loads(result.stdout) if "--json" in arguments else result.output

    return run


@pytest.fixture
def file(tmp_path):
    def write(document, name="order.avsc"):
        (tmp_path / name).write_text(json.dumps(document))
        return tmp_path / name

    return write


def test_register_list_show_and_diff(schema, file, topic):
    first, second = record(field("id")), record(field("id"), field("note", default="\x9b[red]"))
    (registered,) = schema("register", topic, file(first), "--json")
    assert '+      "name": "note",' in schema("diff", topic, "--file", file(second))
    assert schema("register", topic, file(second)).startswith(f"Registered {topic} with id ")

    assert [row["version"] for row in schema("list", topic, "--json")] == [1, 2]
    assert [topic, "2"] in [line.split()[:2] for line in schema("list").splitlines()]
    assert "\x9b" not in schema("show", topic)
    assert json.loads(schema("show", topic)) == second
    assert json.loads(schema("show", "--id", registered["id"])) == first
    assert schema("show", topic, "--version", 1, "--json")["id"] == registered["id"]
    assert schema("diff", topic) == schema("diff", topic, 1, 2)
    assert schema("diff", topic).startswith(f"--- {topic} version 1\n+++ {topic} version 2\n")


def test_check_exits_with_one_and_changes_nothing(schema, file, topic):
    assert schema("check", topic, file(record())) == f"{topic}: compatible\n"
    schema("register", topic, file(record()))
    assert "field 'id'" in schema("check", topic, file(record(field("id"))), exit_code=1)
    assert "unknown type 'strnig'" in schema("check", topic, file("strnig"), exit_code=1)
    assert schema("compatibility", topic) == "BACKWARD\n"
    assert schema("compatibility", topic, "--set", "forward") == "FORWARD\n"
    schema("check", topic, file(record(field("id"))))
    assert len(schema("list", topic, "--json")) == 1


def test_a_folder_is_registered_whole_or_not_at_all(schema, file, topic, tmp_path):
    file("string", f"{topic}-key.avsc")
    file("strnig", f"{topic}-value.avsc")
    with pytest.raises(RegistryError, match=f"nothing registered, because '{topic}-value'"):
        schema("register", tmp_path)
    assert topic not in schema("list")

    file(record(), f"{topic}-value.avsc")
    assert [row["subject"] for row in schema("register", tmp_path, "--json")] == [f"{topic}-key", f"{topic}-value"]


def test_the_type_is_told_from_the_file(schema, file, topic, tmp_path):
    file({"type": "string"}, f"{topic}-a.avsc")
    file({"type": "string"}, f"{topic}-b.json")
    file(record(), f"{topic}-c.json")
    schema("register", tmp_path)
    assert [schema("show", f"{topic}-{name}", "--json")["type"] for name in "abc"] == ["AVRO", "JSON", "AVRO"]
    changed = schema("check", f"{topic}-b", tmp_path / f"{topic}-b.json", "--type", "avro", exit_code=1)
    assert "the type changes from JSON to AVRO" in changed


def test_references_and_deletes(schema, file, topic):
    schema("register", f"{topic}-money", file(record(name="Money")))
    priced = file(record(field("price", "Money"), doc=topic))
    (registered,) = schema("register", topic, priced, "--reference", f"Money={topic}-money", "--json")

    assert schema("delete", topic) == f"Deleted {topic} version 1\n"
    assert "Money" in schema("show", "--id", registered["id"])
    assert schema("delete", topic, "--permanent") == f"Erased {topic} version 1\n"
    with pytest.raises(NotFoundError):
        schema("show", "--id", registered["id"])
    schema("delete", f"{topic}-money", "--version", 1, "--permanent")


def test_diff_shows_a_moved_reference_and_a_new_rule(schema, file, topic, registry):
    for title in ("old", "new"):
        schema("register", f"{topic}-n", file({"type": "integer", "title": title}, "n.json"))
        schema("register", topic, file({"$ref": "n.json"}, "order.json"), "--reference", f"n.json={topic}-n")
    assert edits(schema("diff", topic)) == [
        f"-reference n.json: {topic}-n version 1",
        f"+reference n.json: {topic}-n version 2",
        '-  "title": "old"',
        '+  "title": "new"',
    ]
    rules = {
        "domainRules": [
            {"name": "positive", "kind": "CONDITION", "mode": "WRITE", "type": "CEL", "expr": "message > 0"}
        ]
    }
    httpx.post(f"{registry.url}/subjects/{topic}/versions", json={"ruleSet": rules}, trust_env=False)
    assert '+      "expr": "message > 0"' in schema("diff", topic)
    assert schema("show", topic, "--json")["ruleSet"]["domainRules"][0]["expr"] == "message > 0"
    assert schema("diff", topic, "--file", file({"$ref": "n.json"}, "order.json")) == ""


def edits(diff):
    return [line for line in diff.splitlines()[2:] if line[0] in "+-"]


def test_protobuf_files_bring_their_imports(schema, topic, tmp_path):
    (tmp_path / topic).mkdir()
    order, money = tmp_path / "order.proto", tmp_path / topic / "money.proto"
    head = f'syntax = "proto3"; import "{topic}/money.proto"; import "google/protobuf/empty.proto";'
    order.write_text(head + "message Order { Money price = 1; }")
    money.write_text('syntax = "proto3"; message Money { int32 cents = 1; }')
    registered = schema("register", topic, order, "--json")
    assert [row["subject"] for row in registered] == [f"{topic}/money.proto", topic]
    assert schema("register", topic, order, "--json") == registered
    assert (
        schema("show", topic)
        == schema("show", "--id", registered[1]["id"])
        == schema("show", topic, "--json")["schema"]
    )

    order.write_text(head + "message Order { Money price = 1; string note = 2; }")
    assert edits(schema("diff", topic, "--file", order)) == ["+  string note = 2;"]
    money.write_text('syntax = "proto3"; message Money { string cents = 1; }')
    assert f"{topic}: against version 1, field 'Money.cents'" in schema("check", topic, order, exit_code=1)
    money.write_text('syntax = "proto3"; message Money { int64 cents = 1; }')
    schema("register", topic, order)
    assert "+  int64 cents = 1;" in edits(schema("diff", topic))

    money.unlink()
    assert schema("check", topic, order) == f"{topic}: compatible\n"


def test_an_import_stays_inside_its_folder(schema, topic, tmp_path):
    (tmp_path / "protos").mkdir()
    (tmp_path / f"{topic}.proto").write_text("message Outside {}")
    (order := tmp_path / "protos/order.proto").write_text(f'import "../{topic}.proto";')
    assert "leads nowhere" in schema("check", topic, order, exit_code=1)
    order.write_text(f'import "{topic}.proto";')
    schema("check", topic, order, "--import-path", tmp_path)


def test_mistakes(schema, tmp_path):
    assert "give SUBJECT FILE" in schema("register", "orders-value", exit_code=2)
    assert "give either SUBJECT" in schema("show", exit_code=2)
    with pytest.raises(RegistryError, match=r"can't read .*absent.avsc: No such file"):
        schema("register", "s", tmp_path / "absent.avsc")


def test_the_registry_command_serves_until_it_is_told_to_stop(broker, topic):
    command = [sys.executable, "-m", "emberlog", "registry", "-b", broker.address, "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as server:
        try:
            url = server.stdout.readline().split()[3].rstrip(",")
            with RegistryClient(Connection(registry_url=url)) as client:
                assert client.resolve(client.register(topic, '"int"')).schema == "int"
        finally:
            server.send_signal(signal.SIGTERM)
        assert (server.wait(60), server.stderr.read()) == (0, "")
