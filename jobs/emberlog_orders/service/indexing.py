"""Feeds the search index from the view's changes."""

import logging
import threading
import time
from contextlib import suppress
from typing import Any

from emberlog import SearchIndex
from emberlog_orders.view.database import OrderState, find_order, value_of
from emberlog_orders.view.follower import ViewUpdater, Worker

_BATCH = 1000
_CHECK_SECONDS = 60
_PROGRESS = {None: 0, "ERROR": 1, "VALIDATED": 2, "FAILED": 2}

_logger = logging.getLogger(__name__)


class Indexer(Worker):
    """A search server that is down stops neither orders nor the start of the service."""

    def __init__(self, follower: ViewUpdater, location: str) -> None:
        super().__init__("indexing orders")
        self._database, self._location = follower.database, location
        self._index: SearchIndex | None = None
        self._news, self._check_at, self._rejected = threading.Event(), 0.0, set[str]()
        with suppress(SearchIndex.Unavailable):
            self._index = SearchIndex(location)
        follower.listeners.append(self._on_commit)

    def __exit__(self, *details: object) -> None:
        super().__exit__(*details)
        if self._index:
            self._index.close()

    @property
    def index(self) -> SearchIndex:
        if self._index is None:
            raise SearchIndex.Unavailable(self.problem or "the search server has not answered yet")
        return self._index

    def backlog(self) -> range:
        """The serial numbers of the changes that are not in the index yet."""
        with self._database.reading() as db:
            first, last = (value_of(db, f"SELECT {end}(serial) FROM changes") for end in ("min", "max"))
        return range(first, last + 1) if first else range(0)

    def work(self) -> None:
        self._index = self._index or SearchIndex(self._location)
        self._news.clear()
        self._refill_if_needed()
        forgettings = self._database.note("forgettings")
        if self._feed() < _BATCH:
            if forgettings != self._database.note("forgettings_heeded"):
                self.index.purge()
                self._database.set_note("forgettings_heeded", forgettings)
            self.recovered()
            self._news.wait(0.2)

    def _on_commit(self, changed: set[str]) -> None:
        if changed:
            self._news.set()

    def _feed(self) -> int:
        with self._database.reading() as db:
            changes = db.execute("SELECT serial, id FROM changes ORDER BY serial LIMIT ?", (_BATCH,)).fetchall()
            states = [state for _, id in changes if (state := find_order(db, id))]
        if changes:
            try:
                self.index.upsert(map(_document, states))
            except SearchIndex.Rejected as rejected:
                _logger.warning("the search index lacks some orders: %s", rejected)
                self._rejected |= rejected.reasons.keys()
                with suppress(SearchIndex.Rejected):  # what it has of them may be of a forgotten person
                    self.index.delete(list(rejected.reasons))
            with self._database.writing() as db:
                db.execute("DELETE FROM changes WHERE serial <= ?", (changes[-1][0],))
        return len(changes)

    def _refill_if_needed(self) -> None:
        """The log may be another one, and the index may be another one, or have been lost."""
        resets = self._database.note("resets")
        if resets != self._database.note("resets_heeded"):
            self.index.clear()
            self.index.purge()
            self._refill()
            self._database.set_note("resets_heeded", resets)
        elif time.monotonic() >= self._check_at:
            with self._database.reading() as db:
                indexed = value_of(db, "SELECT count(*) FROM orders WHERE id NOT IN (SELECT id FROM changes)")
            if str(self.index) != self._database.note("index") or self.index.count() + len(self._rejected) < indexed:
                self._refill()
            self._check_at = time.monotonic() + _CHECK_SECONDS

    def _refill(self) -> None:
        with self._database.writing() as db:
            db.execute("INSERT OR IGNORE INTO changes (id) SELECT id FROM orders")
            db.execute("DELETE FROM notes WHERE name = 'forgettings_heeded'")
            db.execute("REPLACE INTO notes VALUES ('index', ?)", (str(self.index),))


def _document(state: OrderState) -> dict[str, Any]:
    order = state.order
    skus = list(dict.fromkeys(sku for line in order.lines if (sku := line.sku.strip())))
    reasons = [finding.reason for finding in state.decision.failed_checks] if state.decision else []
    words = [order.order_id, order.customer_id, order.email, order.country, order.warehouse, state.status]
    return {
        "id": order.order_id,
        "text": "\n".join(filter(None, [*words, *reasons, *skus])),
        "fields": {"customer_id": order.customer_id, "status": state.status, "sku": skus},
        "time": order.placed_at,
        # It only grows, so an instance that is behind can't undo another's writes to an index that they share.
        "version": _PROGRESS[state.verdict] + bool(state.closing) + 4 * state.is_forgotten,
    }
