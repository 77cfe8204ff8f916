import json
import re
from pathlib import Path

import httpx
from hypothesis import given
from hypothesis import strategies as st

import emberlog.console
from emberlog import Console, Serving
from emberlog.console.schemas import compare
from emberlog_common.http.credentials import new_hashes, write_users
from emberlog_registry.client import RegistryClient
from tests.support import avro
from tests.support.commands import Commands
from tests.support.confluent import create_topic
from tests.support.waiting import free_port

STATIC = Path(emberlog.console.__file__).with_name("static")


def test_pages_come_with_a_strict_policy_and_only_from_their_folder(api):
    for path, kind in [("/", "text/html"), ("/lib/dom.js", "text/javascript"), ("/api/topics", "application/json")]:
        headers = api.http.get(path).headers
        assert headers["content-type"].startswith(kind)
        assert headers["content-security-policy"].startswith("default-src 'none'; script-src 'self';")
    assert [api.http.get(path).status_code for path in ("/%2e%2e/server.py", "/lib", "/api/docs")] == [404] * 3
    assert api.http.get("/", headers={"host": "elsewhere.test"}).status_code == 403
    assert api.http.get("/ready").status_code == 200


def test_no_script_parses_markup_or_names_another_site():
    for file in STATIC.rglob("*.*"):
        text = file.read_text().replace("http://www.w3.org/2000/svg", "")
        assert not re.search(r"innerHTML|outerHTML|insertAdjacentHTML|DOMParser|document\.write|https?://", text), file


def test_credentials_guard_the_pages_and_the_api(broker, registry, tmp_path):
    write_users(tmp_path / "users", {"ann": new_hashes("secret")})
    serving = Serving(credentials=tmp_path / "users")
    with Console(broker.address, registry.url, serving=serving) as console, httpx.Client(timeout=120) as http:
        for address in (f"{console.url}/", f"{console.url}/api/topics"):
            assert [http.get(address, auth=auth).status_code for auth in (None, ("ann", "secret"))] == [401, 200]


def test_the_command_refuses_a_broker_that_is_not_there():
    assert "no broker at" in Commands(f"127.0.0.1:{free_port()}").failure("console", "--port", 0)


def test_a_diff_shows_only_what_changed(api, registry):
    first = avro.record("R", a="long")
    second = first | {"fields": [*first["fields"], {"name": "b", "type": "long", "default": 2**63 - 1}]}
    with RegistryClient(registry.connection) as client:
        for schema in (first, second):
            client.register("a/../b", json.dumps(schema))
    assert [(each["name"], each["version"]) for each in api.get("subjects")["subjects"]] == [("a/../b", 2)]
    found = api.get("subject", name="a/../b", against=1)
    changed = "".join(mark + text.strip() for mark, _, _, text in found["diff"]["lines"] if mark != " ")
    assert changed == '+{+"name": "b",+"type": "long",+"default": 9223372036854775807+}'
    assert (found["versions"], found["compatibility"]) == ([1, 2], "BACKWARD")
    assert api.refusal("subject", name="a/../b", version=3)[0] == 404


@given(*[st.lists(st.sampled_from("abc"), max_size=8)] * 2)
def test_a_diff_holds_both_versions(old, new):
    lines = compare(old, new)["lines"]
    assert [(at, text) for _, at, _, text in lines if at] == list(enumerate(old, 1))
    assert [(at, text) for _, _, at, text in lines if at] == list(enumerate(new, 1))


def test_the_cluster_shows_each_leader_and_its_replicas(api, broker, topic):
    create_topic(broker.address, topic, partitions=2)
    found = api.get("cluster")
    (node,) = found["brokers"]
    assert (found["healthy"], node["address"]) == (True, broker.address)
    placed = [(each["leader"], each["in_sync"]) for each in found["placement"] if each["topic"] == topic]
    assert placed == [(node["id"], [node["id"]])] * 2
