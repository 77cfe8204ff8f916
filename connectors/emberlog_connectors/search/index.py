"""`emberlog.SearchIndex`."""

import os
from collections.abc import Iterable, Mapping
from datetime import datetime
from itertools import islice
from pathlib import Path
from typing import Any, Self

from emberlog_connectors.search import model
from emberlog_connectors.search.embedded import EmbeddedEngine

_DOCUMENTS_AT_ONCE = 2000


class SearchIndex:
    """Finds ids by words, exact fields and time. Threads and processes may share an index.

    >>> with SearchIndex("orders.index") as index:
    ...     index.upsert([{"id": "o-1", "text": "A red mug", "fields": {"sku": "M-12"}}])
    ...     index.search("mug", fields={"sku": "M-12"})
    Hits(ids=['o-1'], total=1)

    Args:
        location: A SQLite file, or `http(s)://[user@]host:port/index` for Elasticsearch or OpenSearch.
        password: The password of the URL's user. By default, EMBERLOG_SEARCH_PASSWORD.
        api_key: Elasticsearch's encoded API key. By default, EMBERLOG_SEARCH_API_KEY.
        ca_file: The authorities to trust, in PEM. By default, EMBERLOG_SEARCH_CA_FILE, or else the system's.
    """

    Unavailable = model.Unavailable
    BadQuery = model.BadQuery
    Rejected = model.Rejected

    def __init__(
        self,
        location: str | os.PathLike[str],
        *,
        password: str | None = None,
        api_key: str | None = None,
        ca_file: str | os.PathLike[str] | None = None,
    ) -> None:
        self._engine: model.Engine
        if "://" in (location := os.fspath(location)):
            from emberlog_connectors.search.remote import RemoteEngine, Server

            server = Server(
                location,
                password or os.environ.get("EMBERLOG_SEARCH_PASSWORD"),
                api_key or os.environ.get("EMBERLOG_SEARCH_API_KEY"),
                ca_file or os.environ.get("EMBERLOG_SEARCH_CA_FILE"),
            )
            self._engine, self._name = RemoteEngine(server), server.name
        else:
            self._engine, self._name = EmbeddedEngine(Path(location)), location

    def upsert(self, documents: Iterable[Mapping[str, Any]]) -> None:
        """Writes `documents`, each with an `id` and perhaps `text`, `fields`, `time` and `version`.

        A document replaces one whose version is not higher. `Rejected` is raised after the good ones are written.
        """
        remaining, reasons = iter(documents), dict[str, str]()
        while some := list(islice(remaining, _DOCUMENTS_AT_ONCE)):
            newest: dict[str, model.Document] = {}
            for given in some:
                try:
                    document = model.document(given)
                except ValueError as mistake:
                    reasons[str(given.get("id"))] = str(mistake)
                    continue
                if document.version >= newest.get(document.id, document).version:
                    newest[document.id] = document
            reasons |= self._engine.upsert(list(newest.values()))
        if reasons:
            raise model.Rejected(reasons)

    def delete(self, ids: Iterable[str] | Mapping[str, int | None]) -> None:
        """Deletes `ids`, or raises `Rejected`. Mapped to a version, an id spares a newer document and bars an older."""
        given = ids if isinstance(ids, Mapping) else dict.fromkeys([ids] if isinstance(ids, str) else ids)
        versions, reasons = {}, {}
        for id, version in given.items():
            try:
                versions[model.checked_id(id)] = model.checked_version(version)
            except ValueError as mistake:
                reasons[str(id)] = str(mistake)
        remaining = iter(versions.items())
        while some := dict(islice(remaining, _DOCUMENTS_AT_ONCE)):
            reasons |= self._engine.delete(some)
        if reasons:
            raise model.Rejected(reasons)

    def search(
        self,
        text: str | None = None,
        *,
        fields: Mapping[str, Any] | None = None,
        since: datetime | None = None,
        until: datetime | None = None,
        limit: int = 20,
        offset: int = 0,
    ) -> model.Hits:
        """Returns one page of matching `ids`, newest first, and the `total` of matches.

        Args:
            text: Words that must all be there. They are never query syntax.
            fields: Values that must all match exactly. A list stands for any of its values.
            since: The earliest time, which is inside the range.
            until: The end of the range, which is outside it.
            limit: The most ids to return, up to 1,000.
            offset: How many matches to skip. Pages end at the 10,000th.

        Raises:
            BadQuery: The search is malformed or beyond a limit.
        """
        query = model.query(text or "", fields or {}, since, until, limit, offset)
        if text and text.strip() and not query.phrases:
            return model.Hits([], 0)
        return self._engine.search(query)

    def count(self) -> int:
        """Returns the number of documents."""
        return self.search(limit=0).total

    def clear(self) -> None:
        """Removes every document, and forgets their versions."""
        self._engine.clear()

    def purge(self) -> None:
        """Returns once the text and fields of replaced and deleted documents are in none of the engine's files."""
        self._engine.purge()

    def close(self) -> None:
        """Closes the index's file or connections."""
        self._engine.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __str__(self) -> str:
        return self._name
