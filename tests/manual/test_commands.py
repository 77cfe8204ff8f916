"""The manual's blocks of commands and settings."""

import json
import shutil
import ssl
import subprocess
import sys
from pathlib import Path

import httpx
import pytest
import trustme

from emberlog_broker.settings.resolution import BrokerSettings
from emberlog_common.properties import parse_properties
from emberlog_pipelines.quality.results import SCHEMA as RESULTS
from emberlog_pipelines.schemas import DEAD_LETTER
from tests.manual.reader import lines_of
from tests.support.avro import record
from tests.support.processes import ROOT, run

ORDER = record("Order", order_id="string")


@pytest.fixture
def trust(folder):
    authority, context = trustme.CA(), ssl.create_default_context()
    authority.configure_trust(context)
    issued = authority.issue_cert("127.0.0.1")
    issued.cert_chain_pems[0].write_to_path("server.pem")
    issued.private_key_pem.write_to_path("server.key")
    return context


def statuses(url, trust):
    """Without the password, and with it."""
    with httpx.Client(verify=trust, trust_env=False, timeout=60) as http:
        return [http.get(f"{url}/subjects", auth=auth).status_code for auth in (None, ("ann", "secret"))]


def test_producing_and_consuming(blocks, reader):
    script, shown = blocks
    _, _, consumed, described = reader.shell(script)
    assert sorted(consumed.split()) == ["hello", "hi"]
    assert "greetings" in described
    (printed,) = [each for each in reader.json_lines("consume", "greetings", "--exit") if each["key"] == "ada"]
    assert printed | {"timestamp": 0} == json.loads(shown) | {"timestamp": 0}


def test_encoding_on_the_command_line(blocks, reader):
    Path("person.avsc").write_text(
        json.dumps(record("Person", id="string", born={"type": "int", "logicalType": "date"}))
    )
    assert json.loads(reader.shell(*blocks)[-1]) == {"id": "ada", "born": "1815-12-10"}


def test_protobuf_on_the_command_line(blocks, reader):
    Path("payment.proto").write_text(blocks[0])
    assert json.loads(reader.shell(blocks[1])[-1]) == {"id": "p1", "cents": "1250", "card": "4242"}


def test_redriving(blocks, reader):
    reader.run("topic", "create", "orders")
    letter = {"topic": "orders", "partition": 0, "offset": 0, "timestamp_ms": 0, "key": None, "reason": "undecodable"}
    letters = [
        letter | {"value": "b3JkZXI=", "detail": detail} for detail in ["cut"] * 17 + ["no schema with the id 12"]
    ]
    reader.fill("orders-dead-letters", DEAD_LETTER, letters)
    counted, listed, shown, _ = reader.shell(*blocks)
    assert ("18" in counted, "0:17" in listed, "the id 12" in shown) == (True, True, True)
    assert reader.run("consume", "orders", "--exit") == "order\n"


def test_data_docs(blocks, reader):
    results = {"check": "payment_quality", "suite": "payments", "records": 3, "success": True, "results": []}
    reader.fill("payments-quality", RESULTS, [results])
    (index,) = reader.shell(*blocks)
    assert "payment_quality" in Path(index.strip()).read_text()


def test_registering(blocks, reader):
    Path("order.avsc").write_text(json.dumps(ORDER))
    added = {"name": "note", "type": "string", "default": ""}
    Path("order-next.avsc").write_text(json.dumps(ORDER | {"fields": [*ORDER["fields"], added]}))
    reader.shell(*blocks)
    assert "orders-value" in reader.run("schema", "list", "--registry-url", *reader.served)


@pytest.mark.slow
def test_importing(blocks, reader, folder):
    run(["sh", "-ec", blocks[0].replace("http://127.0.0.1:8081", reader.url)], folder, NO_PROXY="*")
    (imported,) = reader.json("schema", "list")
    assert (imported["subject"], imported["id"], imported["version"]) == ("orders-key", 40, 3)


def test_starting_a_broker(blocks, reader, folder):
    shutil.copytree(ROOT / "conf", "conf")
    reader.shell(*blocks)
    reader.run("topic", "create", "wide")
    assert len(list(folder.glob("data/wide-*"))) == 6
    assert (folder / "emberlog-data/meta.properties").exists()


def test_a_secured_registry(blocks, reader, trust):
    reader.shell(*blocks, typed="secret\n")
    assert statuses(*reader.served, trust) == [401, 200]


@pytest.mark.slow
def test_a_secured_stack(blocks, reader, trust):
    announced = reader.shell(*blocks, typed="secret\n")[-1].split()
    assert statuses(announced[announced.index("Registry") + 1], trust) == [401, 200]
    assert "security.protocol=SASL_SSL," in announced


@pytest.mark.slow
def test_a_cluster_on_one_machine(blocks, reader):
    status = reader.shell(*blocks)[-1]
    assert [address in status for address in reader.address.split(",")] == [True] * 3


def test_a_production_brokers_settings(blocks):
    assert BrokerSettings(parse_properties(*blocks)).without_effect == []


def test_a_tiered_topic(blocks, reader, tmp_path):
    assert "LOCAL-START-OFFSET" in reader.shell(blocks[0].replace("s3://shop/history", tmp_path.as_uri()))[-1]


def test_backing_up(blocks, reader):
    reader.run("produce", "orders", stdin="kept\n")
    reader.shell(*blocks)
    assert reader.served == [reader.address]
    assert reader.run("consume", "orders", "--exit") == "kept\n"


def test_one_seed_of_the_simulation(blocks):
    ((_, *arguments),) = lines_of(*blocks)
    assert "1 seeds, 0 failed" in subprocess.check_output([sys.executable, *arguments], cwd=ROOT, text=True)
