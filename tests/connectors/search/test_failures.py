"""What a real server does only under strain or with its security on is played by a mock on loopback."""

import base64
import json
import sqlite3
import ssl
import subprocess
import sys
import threading
from contextlib import closing
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
import trustme

from emberlog import EmberlogError, SearchIndex
from emberlog_connectors.search import remote
from tests.manual.pages import find
from tests.support.waiting import free_port


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        if self.headers["Authorization"] in (f"Basic {base64.b64encode(b'ann:p@ss').decode()}", "ApiKey k3y"):
            self.answer(200, {"orders": {"mappings": {"_meta": {"emberlog_format": 1}}}})
        else:
            self.answer(401, {})

    def do_POST(self):
        lines = self.rfile.read(int(self.headers["Content-Length"])).splitlines()
        self.server.sent.append([json.loads(line)["index"]["_id"] for line in lines[::2]])
        if isinstance(statuses := self.server.script.pop(0), int):
            return self.answer(statuses, {})
        errors = {400: self.server.error} | dict.fromkeys((409, 429, 503), ("some_exception", "why"))
        errors = {status: {"error": {"type": kind, "reason": reason}} for status, (kind, reason) in errors.items()}
        return self.answer(200, {"items": [{"index": {"status": s} | errors.get(s, {})} for s in statuses]})

    def answer(self, status, body):
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, *_):
        pass


@pytest.fixture(autouse=True)
def no_pauses(monkeypatch):
    monkeypatch.setattr(remote, "PAUSES", (0, 0))


@pytest.fixture
def mock(tmp_path, monkeypatch):
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    monkeypatch.setenv("EMBERLOG_SEARCH_CA_FILE", str(tmp_path / "ca.pem"))
    with HTTPServer(("127.0.0.1", 0), Handler) as running:
        running.socket, running.sent = context.wrap_socket(running.socket, server_side=True), []
        running.error = ("mapper_parsing_exception", "why")
        running.place = f"127.0.0.1:{running.server_port}/orders"
        threading.Thread(target=running.serve_forever, args=[0.01]).start()
        yield running
        running.shutdown()


def test_only_the_busy_items_are_sent_again(mock):
    mock.script = [429, [201, 429, 400, 409, 503], [429, 201], [201], [429], [429], [429]]
    with SearchIndex(f"https://{mock.place}", api_key="k3y") as index:
        with pytest.raises(SearchIndex.Rejected) as refusal:
            index.upsert({"id": id} for id in "abcde")
        assert refusal.value.reasons == {"c": "mapper_parsing_exception: why"}
        assert list(map("".join, mock.sent)) == ["abcde", "abcde", "be", "b"]
        with pytest.raises(SearchIndex.Unavailable, match="is busy: some_exception"):
            index.upsert([{"id": "f"}])


@pytest.mark.parametrize(
    ("error", "is_outage"),
    [
        (("index_closed_exception", "closed"), True),
        (("illegal_argument_exception", "pipeline with id [p] does not exist"), False),
        (("document_parsing_exception", "failed to parse: Limit of total fields [1000] has been exceeded"), False),
    ],
)
def test_a_fault_of_the_index_is_no_document_s(mock, error, is_outage):
    mock.script, mock.error = [[400]], error
    with SearchIndex(f"https://{mock.place}", api_key="k3y") as index, pytest.raises(EmberlogError) as failure:
        index.upsert([{"id": "a"}])
    assert str(failure.value).endswith(f"can't be written: {': '.join(error)}")
    assert isinstance(failure.value, SearchIndex.Unavailable) == is_outage


def test_logins_and_trust(mock, monkeypatch):
    with SearchIndex(f"https://ann:p%40ss@{mock.place}") as index:
        assert str(index) == f"https://{mock.place}"
    monkeypatch.setenv("EMBERLOG_SEARCH_PASSWORD", "p@ss")
    SearchIndex(f"https://ann@{mock.place}").close()
    monkeypatch.delenv("EMBERLOG_SEARCH_PASSWORD")
    with pytest.raises(EmberlogError, match=f"^https://{mock.place} refused the login"):
        SearchIndex(f"https://ann:wrong@{mock.place}")
    monkeypatch.delenv("EMBERLOG_SEARCH_CA_FILE")
    with pytest.raises(EmberlogError, match="is not trusted"):
        SearchIndex(f"https://ann:p%40ss@{mock.place}")


@pytest.mark.parametrize("rest", ["127.0.0.1:{}/orders", "127.0.0.1:{}", "127.0.0.1:{}/Orders", "127.0.0.1:x/a"])
def test_a_bad_or_dead_url_is_reported_without_its_password(rest):
    expected = "is unavailable" if rest.endswith("/orders") else "URL is http"
    with pytest.raises(EmberlogError, match=expected) as failure:
        SearchIndex("http://ann:hunter2@" + rest.format(free_port()))
    assert "hunter2" not in str(failure.value)


def test_other_files_are_refused(tmp_path):
    (tmp_path / "text").write_text("no database" * 20)
    SearchIndex(tmp_path / "newer").close()
    for name, statement in (("newer", "PRAGMA user_version = 2"), ("other", "CREATE TABLE mine (x)")):
        with closing(sqlite3.connect(tmp_path / name)) as database:
            database.execute(statement)
    for name, cause in (("text", "not a database"), ("newer", "has format 2"), ("other", "not a search index")):
        with pytest.raises(EmberlogError, match=cause):
            SearchIndex(tmp_path / name)


@pytest.mark.parametrize(
    ("query", "cause"),
    [
        ({"limit": 1001}, "limit must be"),
        ({"offset": 9990}, "offset must be"),
        ({"offset": -1}, "offset must be"),
        ({"text": "a " * 65}, "at most 64 words"),
        ({"fields": {"a.b": 1}}, "a field's name"),
        ({"since": "today"}, "since must be a datetime"),
    ],
)
def test_a_query_beyond_a_limit(tmp_path, query, cause):
    with SearchIndex(tmp_path / "index") as index, pytest.raises(SearchIndex.BadQuery, match=cause):
        index.search(**query)


def test_loads_nothing_heavy():
    code = "import sys, emberlog; emberlog.SearchIndex; print({'pyspark', 'pyarrow', 'pandas'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def test_the_page_s_example(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(find("connectors", "SearchIndex").text, {})
    assert (tmp_path / "orders.index").stat().st_mode & 0o077 == 0
