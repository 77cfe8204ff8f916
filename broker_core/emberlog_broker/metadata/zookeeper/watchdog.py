"""Ends the session of a broker whose loop is stuck, on a dying disk for instance.

ZooKeeper's client keeps the session alive from a thread of its own, so nobody else would ever take over.
"""

import logging
import threading
from collections.abc import Callable
from time import monotonic

logger = logging.getLogger(__name__)

_CHECKS = 8  # per timeout


class Watchdog:
    def __init__(self, timeout: float, on_stuck: Callable[[], object]) -> None:
        self.interval = timeout / _CHECKS
        self._timeout, self._on_stuck = timeout, on_stuck
        self._fed_at = monotonic()
        self._stopped = threading.Event()
        threading.Thread(target=self._watch, name="emberlog-watchdog", daemon=True).start()

    def feed(self) -> None:
        self._fed_at = monotonic()

    def stop(self) -> None:
        self._stopped.set()

    def _watch(self) -> None:
        reported = None
        while not self._stopped.wait(self.interval):
            if (fed_at := self._fed_at) != reported and monotonic() - fed_at > self._timeout:
                reported = fed_at
                logger.warning("the broker has stood still for %.0f s, and gives up its place", monotonic() - fed_at)
                self._on_stuck()
