"""The index on Elasticsearch or OpenSearch, through the part of the REST API that they share."""

import os
import re
import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any
from urllib.parse import unquote, urlsplit

import httpx
import msgspec

from emberlog_common.tls import tls_context
from emberlog_connectors.search.model import (
    FORMAT_VERSION,
    Document,
    Hits,
    SearchError,
    SearchQuery,
    Unavailable,
    words,
)

BUSY = (429, 502, 503, 504)
PAUSES = (0.1, 0.4, 1.5, 4.0)  # seconds between tries

_URL = "a search server's URL is http(s)://[user@]host:port/index, with the index's name in lower case"

# A 400 may as well be about the index: it is closed, or has too many fields, or its pipeline is missing.
_DOCUMENT_FAULTS = re.compile(r"(mapper|document)_parsing_exception|illegal_argument_exception: .*immense term")
_INDEX_LIMIT = "Limit of total fields"
_OUTAGES = ("index_closed_exception", "cluster_block_exception")

_MAX_BULK_BYTES = 5 * 2**20
_PURGE_SECONDS = 180
_DEFINITION = {
    "settings": {
        "index.gc_deletes": "1h",  # how long a delete's version keeps older writes out
        "index.merge.policy.expunge_deletes_allowed": 0,
        "index.auto_expand_replicas": "0-1",
    },
    "mappings": {
        "_meta": {"emberlog_format": FORMAT_VERSION},
        "date_detection": False,
        "dynamic_templates": [{"exact": {"path_match": "fields.*", "mapping": {"type": "keyword"}}}],
        "properties": {
            "id": {"type": "keyword"},
            "text": {"type": "text"},
            "words": {"type": "text", "analyzer": "whitespace"},
            "time": {"type": "date", "format": "epoch_millis||strict_date_optional_time"},
            "fields": {"type": "object"},
        },
    },
}

_Action = tuple[str, bytes]  # a document's id, and its lines of a bulk request


class Server:
    """Speaks HTTP to one index of a server. No message holds a credential."""

    def __init__(
        self, url: str, password: str | None, api_key: str | None, ca_file: str | os.PathLike[str] | None
    ) -> None:
        try:
            parts = urlsplit(url)
            prefix, _, self.index = parts.path.rstrip("/").rpartition("/")
            self._root = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{prefix}"
            is_whole = parts.hostname and parts.port != 0 and httpx.URL(self._root) and "@" not in parts.path
        except (ValueError, httpx.InvalidURL):
            raise SearchError(_URL) from None
        if (
            parts.scheme not in ("http", "https")
            or not is_whole
            or not re.fullmatch(r"[a-z0-9][a-z0-9._-]*", self.index)
        ):
            raise SearchError(_URL)
        self.name = f"{self._root}/{self.index}"
        if password and not parts.username:
            raise SearchError(f"{self.name} has a password and no user: put user@ before the host")
        if api_key and not re.fullmatch(r"[!-~]+", api_key):
            raise SearchError("a search server's API key has no spaces or line ends")
        try:
            trust = tls_context(ca_file) if parts.scheme == "https" else False
        except OSError as failure:
            raise SearchError(f"the CA file {ca_file} can't be used: {failure.strerror}") from None
        self._http = httpx.Client(
            auth=(unquote(parts.username), unquote(parts.password or "") or password or "") if parts.username else None,
            headers={"Authorization": f"ApiKey {api_key}"} if api_key else None,
            verify=trust,
            timeout=httpx.Timeout(60, connect=5),
            trust_env=False,
        )

    def call(
        self, method: str, path: str, body: Any = None, *, allow: Collection[int] = (), patient: bool = True
    ) -> dict[str, Any]:
        """`path` is under the index, and bytes are JSON Lines. Every call that we make is safe to repeat."""
        kind = "application/x-ndjson" if isinstance(body, bytes) else "application/json"
        content = body if isinstance(body, bytes | None) else msgspec.json.encode(body)
        for pause in (*(PAUSES if patient else PAUSES[:1]), 0):
            try:
                response = self._http.request(method, self.name + path, content=content, headers={"Content-Type": kind})
            except httpx.HTTPError as failure:
                if "CERTIFICATE_VERIFY_FAILED" in str(failure):
                    raise SearchError(f"{self.name} is not trusted; name its CA's file: {failure}") from None
                cause = str(failure) or type(failure).__name__
            else:
                if response.status_code not in BUSY:
                    return self._answer(response, allow)
                cause = f"it answers {response.status_code}"
            time.sleep(pause)
        raise Unavailable(f"the search index {self.name} is unavailable: {cause}")

    def close(self) -> None:
        self._http.close()

    def _answer(self, response: httpx.Response, allow: Collection[int]) -> dict[str, Any]:
        status = response.status_code
        if status == 401:
            raise SearchError(f"{self.name} refused the login: check the user and the password or API key")
        try:
            answer = msgspec.json.decode(response.content, type=dict[str, Any])
        except msgspec.DecodeError:
            raise SearchError(f"{self.name} answers {status}, and not as a search server does") from None
        if response.is_success or status in allow:
            return answer
        reason = reason_of(answer.get("error"))
        kind = Unavailable if status >= 500 or reason.startswith(_OUTAGES) else SearchError
        raise kind(f"{self.name} answers {status}: {reason}")


def reason_of(error: Any) -> str:
    text = f"{error.get('type')}: {error.get('reason')}" if isinstance(error, dict) else str(error)
    return " ".join(text.split())[:300]


class RemoteEngine:
    def __init__(self, server: Server) -> None:
        self._server = server
        try:
            self._prepare()
        except SearchError:
            server.close()
            raise

    def upsert(self, documents: Sequence[Document]) -> dict[str, str]:
        def source(each: Document) -> bytes:
            parts = {"id": each.id, "text": each.text, "words": words(each.text), "fields": each.fields}
            return _line(parts | {"time": each.time_ms})

        return self._bulk([(each.id, _command("index", each.id, each.version) + source(each)) for each in documents])

    def delete(self, versions: Mapping[str, int | None]) -> dict[str, str]:
        """A delete with no version would raise the document's by one, and keep the next upsert out."""
        known = {id: version for id, version in versions.items() if version is not None}
        if unknown := [id for id in versions if id not in known]:
            for found in self._server.call("POST", "/_mget?_source=false", {"ids": unknown})["docs"]:
                if "error" in found:
                    raise Unavailable(f"{self._server.name} can't be read: {reason_of(found['error'])}")
                if found["found"]:
                    known[found["_id"]] = found["_version"]
        return self._bulk([(id, _command("delete", id, version)) for id, version in known.items()])

    def search(self, query: SearchQuery) -> Hits:
        conditions: list[Any] = [{"match_phrase": {"words": phrase}} for phrase in query.phrases]
        conditions += [{"terms": {f"fields.{name}": values}} for name, values in query.fields.items()]
        for side, bound in (("gte", query.since_ms), ("lt", query.until_ms)):
            if bound is not None:
                conditions.append({"range": {"time": {side: bound, "format": "epoch_millis"}}})
        body = {
            "query": {"bool": {"filter": conditions}},
            "sort": [{"time": "desc"}, {"id": "asc"}],
            "from": query.offset,
            "size": query.limit,
            "track_total_hits": True,
            "_source": False,
        }
        hits = self._server.call("POST", "/_search?allow_partial_search_results=false", body, patient=False)["hits"]
        return Hits([hit["_id"] for hit in hits["hits"]], hits["total"]["value"])

    def clear(self) -> None:
        self._server.call("DELETE", "", allow=[404])
        self._prepare()

    def purge(self) -> None:
        """Merges keep deleted documents until the shards' retention leases pass them, which takes about 30 s."""
        deadline = time.monotonic() + _PURGE_SECONDS
        self._server.call("POST", "/_refresh")
        written = {number: max(copy["seq_no"]["max_seq_no"] for copy in copies) for number, copies in self._shards()}
        while True:
            self._server.call("POST", "/_flush?force=true")
            if all(
                lease["retaining_seq_no"] > written[number]
                for number, copies in self._shards()
                for copy in copies
                for lease in copy["retention_leases"]["leases"]
            ):
                break
            if time.monotonic() > deadline:
                raise Unavailable(f"{self._server.name} keeps deleted documents for a replica that is behind or away")
            time.sleep(1)
        for step in ("/_forcemerge?only_expunge_deletes=true", "/_refresh", "/_flush?force=true"):
            if self._server.call("POST", step)["_shards"]["failed"]:
                raise Unavailable(f"{self._server.name} could not be purged on every shard")

    def close(self) -> None:
        self._server.close()

    def _shards(self) -> list[tuple[str, list[Any]]]:
        indices = self._server.call("GET", "/_stats/docs?level=shards")["indices"]
        return [(f"{name}/{number}", copies) for name in indices for number, copies in indices[name]["shards"].items()]

    def _prepare(self) -> None:
        name = self._server.name
        if "error" in (found := self._server.call("GET", "/_mapping", allow=[404], patient=False)):
            error = self._server.call("PUT", "", _DEFINITION, allow=[400]).get("error")
            if error and "resource_already_exists" not in reason_of(error):
                raise SearchError(f"{name} can't be created: {reason_of(error)}")
            found = self._server.call("GET", "/_mapping")
        try:
            (version,) = {index["mappings"]["_meta"]["emberlog_format"] for index in found.values()}
        except (KeyError, TypeError, ValueError):
            raise SearchError(f"{name} was not made by Emberlog: name another index") from None
        if version != FORMAT_VERSION:
            raise SearchError(f"{name} has format {version}, and this Emberlog reads {FORMAT_VERSION}")

    def _bulk(self, actions: list[_Action]) -> dict[str, str]:
        """A bulk request answers 200 whatever became of its items."""
        reasons: dict[str, str] = {}
        if actions:
            self._prepare()  # or else the server would make up a mapping for an index that has been deleted
        for pending in _requests(actions):
            for pause in (*PAUSES, 0):
                items = self._server.call("POST", "/_bulk?refresh=true", b"".join(lines for _, lines in pending))
                again, cause = [], ""
                for action, item in zip(pending, items["items"], strict=True):
                    (outcome,) = item.values()
                    if "error" not in outcome or outcome["status"] == 409:  # a newer version is there
                        continue
                    reason = reason_of(outcome["error"])
                    if _DOCUMENT_FAULTS.match(reason) and _INDEX_LIMIT not in str(outcome["error"]):
                        reasons[action[0]] = reason
                    elif outcome["status"] in BUSY or outcome["status"] >= 500:
                        again.append(action)
                        cause = reason
                    else:
                        kind = Unavailable if reason.startswith(_OUTAGES) else SearchError
                        raise kind(f"{self._server.name} can't be written: {reason}")
                if not (pending := again):
                    break
                time.sleep(pause)
            else:
                raise Unavailable(f"the search index {self._server.name} is busy: {cause}")
        return reasons


def _requests(actions: list[_Action]) -> Iterator[list[_Action]]:
    request, size = list[_Action](), 0
    for action in actions:
        if request and size + len(action[1]) > _MAX_BULK_BYTES:
            yield request
            request, size = [], 0
        request.append(action)
        size += len(action[1])
    if request:
        yield request


def _command(name: str, id: str, version: int) -> bytes:
    return _line({name: {"_id": id, "version": version, "version_type": "external_gte"}})


def _line(value: Any) -> bytes:
    return msgspec.json.encode(value) + b"\n"
