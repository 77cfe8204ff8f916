"""The console on a broker with SASL_SSL and ACLs, as a user with the rights that its page in the manual lists."""

import shlex
from dataclasses import replace

import httpx
import pytest

from emberlog import Serving, encrypt_personal
from emberlog.console.server import web_server
from emberlog_common.kafka.connection import VARIABLE, Connection
from emberlog_registry.server import RegistryThread
from tests.manual.pages import commands_in, find
from tests.support.clients import properties, reaching, write_properties
from tests.support.commands import Commands
from tests.support.console import Api, StagedJob
from tests.support.secured import SecuredBroker

PERSON = {
    "type": "record",
    "name": "Person",
    "fields": [{"name": "id", "type": "string"}, {"name": "email", "type": ["null", "string"], "personal": "id"}],
}


@pytest.mark.slow
def test_the_documented_rights_show_every_page(tmp_path, monkeypatch):
    with SecuredBroker(tmp_path) as secured:
        secured.add_user("console")
        file = write_properties(tmp_path / "admin.properties", properties(secured, "admin"))
        for line in commands_in("operations", "acl allow console"):
            Commands(secured.address).run("--client-config", file, *shlex.split(line))
        user = reaching(secured.address, properties(secured, "console"))
        monkeypatch.setenv(VARIABLE, str(file))
        with (
            RegistryThread(Connection(secured.address)) as registry,
            web_server(replace(user, registry_url=registry.url), Serving(), 0) as console,
            httpx.Client(timeout=120) as http,
        ):
            http.base_url, api = console.url, Api(http)
            job = StagedJob(secured.address, registry.url, "pay").has_run(api)
            job.arrive("a")
            job.decide({"a": None}, read=1)
            job.reject(b"x")
            job.write(
                "people", PERSON, [("a", *encrypt_personal([{"id": "a", "email": "a@b.test"}], PERSON, job.address))]
            )

            assert sum(api.get("application", name="pay")["statuses"]["VALIDATED"]) == 1
            assert api.get("journey", application="pay", id="a")["record"]["offset"] == 0
            assert (api.get("groups")["groups"], api.get("quality")["suites"]) == ([], [])
            assert api.get("cluster")["healthy"]
            assert all(api.get("topic", name="pay")[part] for part in ("settings", "bytes"))

            redrive = {"url": "/api/redrive", "params": {"topic": job.letters}, "json": {"places": [[0, 0]]}}
            assert "not authorized" in http.post(**redrive).json()["message"]
            secured.allow("console", "Write", topic="pay")
            assert http.post(**redrive).json()["sent"] == 1
            assert api.get("letters", topic=job.letters)["letters"][0]["redriven"]

            assert api.get("queue", application="pay")["records"] == []
            assert http.post("/api/retry", params={"application": "pay"}).json() == {"errors": []}

            secured.deny("console", "Read", topic="_emberlog_keys")
            page = api.get("records", topic="people")
            assert (page["records"][0]["value"]["kind"], "_emberlog_keys" in page["problem"]) == ("binary", True)
            secured.alter(lambda access: access.with_acls(access.acls[:-1]))
            assert "a@b.test" in api.get("records", topic="people")["records"][0]["value"]["text"]
            secured.deny("console", "Read", topic="people")
            assert api.refusal("records", topic="people")[0] == 403


def test_the_manuals_snippet_prints_an_address(capsys):
    exec(find("operations", "LocalStack").text, {})
    assert capsys.readouterr().out.startswith("http://127.0.0.1:")
