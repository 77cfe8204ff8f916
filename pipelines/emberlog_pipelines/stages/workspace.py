"""One bucket's state, opened for one round, and the account of what each check used."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from time import perf_counter

from emberlog_pipelines.api.validators import Check
from emberlog_pipelines.stages.calling_kernel import Caller
from emberlog_pipelines.stages.messages import Parcel, Usage
from emberlog_pipelines.state.clock import LogClock
from emberlog_pipelines.state.map_kernel import PagedMap
from emberlog_pipelines.state.store import Store
from emberlog_pipelines.state.table_kernel import StateMap


class Workspace:
    """Stages open their maps here, and `close` stores them all."""

    def __init__(self, store: Store, bucket: int, parcel: Parcel) -> None:
        self.store, self.clock, self._parcel = store, LogClock(store), parcel
        self.usage = Usage(bucket)
        self._maps: list[PagedMap] = []
        self._states: list[tuple[str, StateMap]] = []
        self.callers: list[Caller] = []

    def open(self, name: str, ttl: timedelta | None = None) -> PagedMap:
        self._maps.append(PagedMap(self.store, name, self.clock, ttl))
        return self._maps[-1]

    def track(self, check: str, states: StateMap) -> StateMap:
        """Takes a map of the validator `check`, whose size counts as that validator's."""
        self._states.append((check, states))
        return states

    def caller(self, validator: Check, method: Callable[..., object]) -> Caller:
        self.callers.append(Caller(validator, method))
        return self.callers[-1]

    @contextmanager
    def timing(self, check: str) -> Iterator[None]:
        start = perf_counter()
        yield
        self._charge(check, perf_counter() - start)

    def latest_times(self) -> dict[tuple[str, int], int]:
        """Returns each partition's time as the round will leave it."""
        latest: dict[tuple[str, int], int] = {}
        for topic, partition, time in (*self.clock.times, *self._parcel.times):
            latest[topic, partition] = max(time, latest.get((topic, partition), time))
        return latest

    def horizon(self) -> float:
        """Returns the time before which everything has been read."""
        behind = self._parcel.round.behind
        latest = self.latest_times() if behind else {}
        return min((latest.get(partition, 0) for partition in behind), default=math.inf)

    def close(self) -> None:
        self.clock.advance(self._parcel.times)
        for pages in self._maps:
            pages.flush()
        sizes = self.usage.state_bytes
        for check, states in self._states:
            states.flush()
            sizes[check] = sizes.get(check, 0) + states.pages.size
        self.clock.flush()
        for caller in self.callers:
            self._charge(caller.name, caller.seconds)
        self._parcel.usage.append(self.usage)

    def _charge(self, check: str, seconds: float) -> None:
        self.usage.seconds[check] = self.usage.seconds.get(check, 0) + seconds
