"""The TLS, logins and probes that every HTTP server has."""

import json
import logging
import socket
import ssl
from base64 import b64encode

import httpx
import pytest
import trustme
from cryptography.hazmat.primitives import serialization
from fastapi import FastAPI, Request

from emberlog import EmberlogError, Serving
from emberlog_common.http import credentials
from emberlog_common.http.front import Hosts, Refusal
from emberlog_common.http.server import WebServer
from tests.manual.pages import find
from tests.support.commands import Commands
from tests.support.scraping import Scrape, get

ANN = ("ann", "pä:ss word")
commands = Commands("")
app = FastAPI()


@app.api_route("/things/{name}", methods=["GET", "POST", "DELETE"])
async def thing(name: str, request: Request):
    assert name != "broken"
    return {"user": request.scope["user"], "size": len(await request.body())}


@pytest.fixture(scope="module")
def http():
    with (
        Serving(allowed_hosts=["Shop.Example:443"]).server(app, name="shop", max_body_bytes=100) as server,
        httpx.Client(base_url=server.url, timeout=60) as client,
    ):
        yield client


@pytest.fixture
def users(tmp_path):
    commands.run("passwd", tmp_path / "users", ANN[0], stdin=ANN[1] + "\n")
    return tmp_path / "users"


@pytest.fixture(scope="module")
def pems(tmp_path_factory):
    folder, authority = tmp_path_factory.mktemp("tls"), trustme.CA()
    leaf = authority.issue_cert("127.0.0.1", "shop.example")
    authority.cert_pem.write_to_path(folder / "ca")
    leaf.cert_chain_pems[0].write_to_path(folder / "cert")
    leaf.private_key_pem.write_to_path(folder / "key")
    authority.private_key_pem.write_to_path(folder / "other-key")
    key = serialization.load_pem_private_key(leaf.private_key_pem.bytes(), None)
    locked = serialization.BestAvailableEncryption(b"x")
    (folder / "locked").write_bytes(
        key.private_bytes(serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, locked)
    )
    return folder


@pytest.mark.parametrize(
    ("host", "status"),
    [
        *((host, 200) for host in ("localhost:1", "LOCALHOST.", "127.0.0.1", "[::1]:80", "shop.example")),
        *((host, 403) for host in ("other.example", "localhost.other.example", "192.0.2.1", "a@localhost", "")),
    ],
)
def test_only_its_own_names_are_served(http, host, status):
    for path in ("/things/a", "/metrics"):
        assert http.get(path, headers={"host": host}).status_code == status


def test_beyond_loopback_any_address_is_its_own_but_not_any_name():
    hosts = Hosts([], loopback_only=False)
    for host in ("192.0.2.1:80", socket.gethostname()):
        hosts.check(host)
    with pytest.raises(Refusal, match="--allow-host"):
        hosts.check("other.example")
    Hosts(["*"], loopback_only=True).check("other.example")


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({}, 200),
        ({"sec-fetch-site": "same-origin", "origin": "https://behind.a.proxy"}, 200),
        ({"host": "localhost:1", "origin": "http://localhost:1"}, 200),
        ({"host": "localhost:1", "origin": "http://localhost:2"}, 403),
        ({"sec-fetch-site": "cross-site"}, 403),
        ({"sec-fetch-site": "same-site"}, 403),
        ({"origin": "null"}, 403),
    ],
)
def test_another_sites_page_may_link_but_not_write(http, headers, status):
    answers = [http.request(method, "/things/a", headers=headers) for method in ("GET", "POST", "DELETE")]
    assert [answer.status_code for answer in answers] == [200, status, status]
    assert {answer.headers["x-frame-options"] for answer in answers} == {"DENY"}


@pytest.mark.parametrize("shape", [bytes, lambda size: iter([b"x"] * size)], ids=["sized", "chunked"])
def test_a_body_may_reach_the_limit_but_not_pass_it(http, shape):
    assert http.post("/things/a", content=shape(100)).json() == {"user": None, "size": 100}
    refused = http.post("/things/a", content=shape(101))
    assert (refused.status_code, refused.json()["message"]) == (413, "the request exceeds the limit of 100 bytes")


def test_requests_are_counted_by_template_and_by_server(http):
    with Serving().server(app, name="other") as server:
        for path in ("/things/a", "/things/b", "/things/broken", "/unknown/1", "/unknown/2"):
            get(server.url + path, headers={"connection": "close"})
        scrape = Scrape(server.url)
    counted = {
        (each.labels["route"], each.labels["status"]): each.value for each in scrape.samples("http_requests_total")
    }
    assert counted == {("/things/{name}", "200"): 2, ("/things/{name}", "500"): 1, ("none", "404"): 2}
    assert scrape("http_request_duration_seconds_count", route="/things/{name}") == 3


def test_passwords_are_checked_against_the_file_as_it_is_now(users, monkeypatch):
    def status(auth=None, path="/things/a", **options):
        return get(server.url + path, auth=auth, **options).status_code

    def down():
        raise OSError("the database is away")

    assert ANN[1] not in users.read_text()
    assert users.stat().st_mode & 0o777 == 0o600
    with Serving(credentials=users).server(app, name="shop", ready=down) as server:
        assert get(f"{server.url}/things/a").headers["www-authenticate"].startswith("Basic ")
        assert get(f"{server.url}/things/a", auth=ANN).json()["user"] == "ann"
        with monkeypatch.context() as patched:
            patched.delattr(credentials, "hash_password")  # a repeat must not need it
            assert status(ANN) == status(ANN, "/metrics") == 200
        assert {status(), status(("ann", "")), status(("bob", ANN[1])), status(path="/metrics")} == {401}
        for header in ("Bearer x", "Basic", "Basic !", "Basic " + b64encode(b"\xff:x").decode()):
            assert status(headers={"authorization": header}) == 401
        assert (status(path="/health"), status(path="/ready")) == (200, 503)
        assert get(f"{server.url}/ready").json() == {"status": "not ready"}
        assert get(f"{server.url}/ready", auth=ANN).json()["reason"] == "the database is away"

        commands.run("passwd", users, "ann", stdin="new")
        assert (status(ANN), status(("ann", "new"))) == (401, 200)
        commands.run("passwd", users, "bob", stdin="his")
        commands.run("passwd", users, "ann", "--delete")
        assert (status(("ann", "new")), status(("bob", "his"))) == (401, 200)
        users.unlink()
        assert status(("bob", "his")) == 401


def test_passwd_refuses_mistakes_and_leaves_the_file_alone(users, tmp_path):
    before = users.read_bytes()
    for password in ("\n", "x" * 1025, b"\xff"):
        assert "1 to 1024 printable" in commands.failure("passwd", users, "bob", stdin=password)
    assert "letters" in commands.failure("passwd", users, "a:b", stdin="x")
    assert "no user bob" in commands.failure("passwd", users, "bob", "--delete")
    assert "cannot write" in commands.failure("passwd", tmp_path / "no/folder", "bob", stdin="x")
    assert users.read_bytes() == before
    for content, cause in (
        (b"notes", "not a credentials file"),
        (json.dumps({"version": 3, "users": []}).encode(), "format 3"),
    ):
        users.write_bytes(content)
        assert cause in commands.failure("passwd", users, "bob", stdin="x")
        assert users.read_bytes() == content


def test_an_idle_tls_client_does_not_hold_up_the_stop(pems, caplog):
    with httpx.Client(verify=ssl.create_default_context(cafile=pems / "ca")) as client:
        with Serving(tls_cert=pems / "cert", tls_key=pems / "key").server(app, name="shop") as server:
            client.get(f"{server.url}/health").raise_for_status()
        assert caplog.messages == []  # uvicorn reports a grace period that has run out


def test_tls_is_served_under_the_certificates_names(pems):
    with (
        Serving(tls_cert=pems / "cert", tls_key=pems / "key").server(app, name="shop") as server,
        httpx.Client(verify=ssl.create_default_context(cafile=pems / "ca"), base_url=server.url) as client,
    ):
        assert server.url.startswith("https://127.0.0.1:")
        assert client.get("/things/a", headers={"host": "shop.example"}).status_code == 200
        with pytest.raises(httpx.TransportError):
            get(server.url.replace("https", "http"))


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"tls_cert": "missing"}, "cannot read .*missing for TLS: No such file"),
        ({"tls_cert": "cert"}, "expected a PEM certificate and its key"),
        ({"tls_cert": "key", "tls_key": "cert"}, "expected a PEM certificate and its key"),
        ({"tls_cert": "cert", "tls_key": "other-key"}, "does not belong to the certificate"),
        ({"tls_cert": "cert", "tls_key": "locked"}, "is encrypted"),
        ({"tls_key": "key"}, "needs its certificate"),
        ({"credentials": "missing"}, "cannot read the credentials"),
        ({"credentials": "cert"}, "not a credentials file"),
    ],
)
def test_a_bad_file_is_one_line(pems, files, cause):
    with pytest.raises(EmberlogError, match=cause):
        Serving(**{name: pems / file for name, file in files.items()}).server(app, name="shop").__enter__()


def test_a_port_in_use_is_one_line(http):
    with pytest.raises(EmberlogError, match=r"^the shop can't listen on 127.0.0.1:\d+: Address already in use$"):
        Serving().server(app, name="shop", port=http.base_url.port).__enter__()


def test_listening_beyond_loopback_warns_unless_it_is_locked(users, pems, monkeypatch, caplog):
    class SeemsPublic(socket.socket):
        def getsockname(self):
            return "0.0.0.0", super().getsockname()[1]

    def warnings(**security):
        caplog.clear()
        with caplog.at_level(logging.WARNING), Serving(**security).server(app, name="shop"):
            return " ".join(caplog.messages)

    assert warnings() == ""
    monkeypatch.setattr(
        WebServer, "_listen", lambda _: SeemsPublic(fileno=socket.create_server(("127.0.0.1", 0)).detach())
    )
    assert "with no authentication" in warnings()
    assert "without TLS" in warnings(credentials=users)
    assert warnings(credentials=users, tls_cert=pems / "cert", tls_key=pems / "key") == ""


def test_the_pages_example_serves(users, monkeypatch):
    example = find("security", "from fastapi").text
    users.rename(users.with_suffix(".json"))
    monkeypatch.chdir(users.parent)
    answers = []
    monkeypatch.setattr(
        WebServer, "wait", lambda server, _: answers.append(get(f"{server.url}/hello", auth=ANN).json())
    )
    exec(example, {})
    assert answers == [{"user": "ann"}]


def test_the_registry_command_takes_the_security_flags(broker, users, pems, monkeypatch):
    def ask(server, _):
        with httpx.Client(verify=ssl.create_default_context(cafile=pems / "ca"), timeout=60) as client:
            statuses.extend(client.get(f"{server.url}/subjects", auth=auth).status_code for auth in (None, ANN))

    statuses = []
    monkeypatch.setattr(WebServer, "wait", ask)
    flags = ["--tls-cert", pems / "cert", "--tls-key", pems / "key", "--credentials", users]
    Commands(broker.address).run("registry", "--port", 0, *flags)
    assert statuses == [401, 200]


@pytest.mark.parametrize("given", [{"allowed_hosts": "*.example.com"}, {"only_users": "joanna"}])
def test_a_string_in_place_of_a_list_opens_nothing(given):
    with pytest.raises(EmberlogError, match="takes a list"):
        Serving(**given)
