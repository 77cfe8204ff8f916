"""Lets requests wait for the view. A waiter costs a future on the event loop, and no thread."""

import asyncio
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import suppress
from typing import Generic, TypeVar

from emberlog_orders.view.database import OrderState, find_order
from emberlog_orders.view.follower import ViewUpdater
from emberlog_orders.view.log import Offsets

Question = TypeVar("Question")
Answer = TypeVar("Answer")


class Batcher(Generic[Question, Answer]):
    """Shares one blocking call at a time, on a thread. A question is answered by a call that began after it."""

    def __init__(self, answer_all: Callable[[list[Question]], Sequence[Answer]]) -> None:
        self._answer_all = answer_all
        self._lock, self._is_running = threading.Lock(), False
        self._waiting: list[tuple[Question, Future[Answer]]] = []

    async def ask(self, question: Question) -> Answer:
        answer: Future[Answer] = Future()
        with self._lock:
            self._waiting.append((question, answer))
            if not self._is_running:
                # A daemon, so that a call which waits for a dead broker does not keep the process from ending.
                threading.Thread(target=self._run, daemon=True).start()
                self._is_running = True
        return await asyncio.wrap_future(answer)

    def _run(self) -> None:
        while batch := self._take():
            try:
                for (_, future), answer in zip(batch, self._answer_all([each for each, _ in batch]), strict=True):
                    future.set_result(answer)
            except Exception as failure:
                for _, future in batch:
                    future.set_exception(failure)

    def _take(self) -> list[tuple[Question, Future[Answer]]]:
        with self._lock:
            batch = [each for each in self._waiting if each[1].set_running_or_notify_cancel()]
            self._waiting, self._is_running = [], bool(batch)
        return batch


class Watch:
    def __init__(self, follower: ViewUpdater) -> None:
        self.has_caught_up = False  # ever, since this process began
        self.is_closing = False
        self._follower = follower
        self._ends = Batcher[None, Offsets](lambda questions: [follower.ends()] * len(questions))
        self._loop: asyncio.AbstractEventLoop | None = None
        self._waiters: dict[str | None, set[asyncio.Future[None]]] = {}  # by order; None waits for any commit
        follower.listeners.append(self._on_commit)

    def order(self, id: str) -> OrderState | None:
        with self._follower.database.reading() as db:
            return find_order(db, id)

    def count_waiters(self) -> int:
        return sum(len(waiters) for id, waiters in list(self._waiters.items()) if id is not None)

    async def catch_up(self) -> None:
        """Returns when the view holds all that any instance has confirmed to anyone."""
        await self.reach(await self._ends.ask(None))
        self.has_caught_up = True

    async def reach(self, offsets: Offsets) -> None:
        self._loop = asyncio.get_running_loop()
        while not self._follower.has_reached(offsets):
            await self._change_of(None)

    async def decision(self, id: str, seconds: float) -> None:
        """Returns when the order is decided, the time is up, or the service is closing."""
        self._loop = asyncio.get_running_loop()
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while not self.is_closing and (state := self.order(id)) and not state.decision:
                    await self._change_of(id)

    def close(self) -> None:
        self.is_closing = True
        self._on_commit({id for id in list(self._waiters) if id is not None})

    async def _change_of(self, id: str | None) -> None:
        waiter = asyncio.get_running_loop().create_future()
        waiters = self._waiters.setdefault(id, set())
        waiters.add(waiter)
        try:
            await waiter
        finally:
            waiters.discard(waiter)
            if not waiters:
                del self._waiters[id]

    def _on_commit(self, changed: set[str]) -> None:
        if self._loop:
            with suppress(RuntimeError):  # the server has stopped
                self._loop.call_soon_threadsafe(self._wake, changed)

    def _wake(self, changed: set[str]) -> None:
        for id in (None, *changed):
            for waiter in self._waiters.get(id, ()):
                if not waiter.done():
                    waiter.set_result(None)
