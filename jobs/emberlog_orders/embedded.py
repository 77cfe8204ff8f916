"""Runs the job over given orders, on a broker and a registry inside this process."""

import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Protocol, TypeVar

import msgspec

import emberlog
from emberlog import App, EmberlogError, LocalStack
from emberlog_orders import model
from emberlog_orders.application import NAME, validate_orders
from emberlog_orders.console import progress_bar, warn
from emberlog_orders.files.scratch import Scratch
from emberlog_orders.files.verdicts import Decisions
from emberlog_orders.following import follow
from emberlog_orders.model import Decision, Order, StockEvent
from emberlog_orders.publishing import publish_orders, publish_stock
from emberlog_orders.settings import Settings

# A short run is over before the JVM's optimising compiler pays back the processor time that it takes.
_SHORT_RUN = {"spark.driver.defaultJavaOptions": "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC"}
_AT_ONCE = 100

Item = TypeVar("Item", covariant=True)


class Counted(Protocol[Item]):
    """A list, or records on disk: either can be gone through more than once."""

    def __iter__(self) -> Iterator[Item]: ...
    def __len__(self) -> int: ...


@dataclass
class Results:
    decisions: Decisions


def decide(
    orders: Counted[Order], stock: Counted[StockEvent], settings: Settings, data_dir: Path | None, batch_size: int
) -> Results:
    """Returns when every order has its status. An order that `data_dir` has seen before keeps the status it had."""
    began_ms = time.time_ns() // 1_000_000
    decisions = Decisions()

    def expected(orders: Iterable[Order]) -> Iterator[Order]:
        remaining = iter(orders)
        while some := list(islice(remaining, _AT_ONCE)):
            decisions.expect(order.order_id for order in some)
            yield from some

    with LocalStack(data_dir) as stack, progress_bar() as progress:
        app = App(
            NAME,
            bootstrap_servers=stack.bootstrap_servers,
            registry_url=stack.registry_url,
            checkpoint=stack.data_dir / "checkpoints" / NAME,
            max_offsets_per_trigger=batch_size,
        )
        validate_orders(app, settings).prepare()
        publish_stock(app, stock)
        publish_orders(app, expected(progress.track(orders, len(orders), description="Writing orders")))
        task = progress.add_task("Validating", total=len(orders))
        _run(app, stack.data_dir, decisions, lambda more: progress.advance(task, more))
        count, example = decisions.undecided()
        if count:
            raise EmberlogError(f"{count} orders got no status, among them {example}")
        warn(_notices(app, stock, began_ms))
        return Results(decisions)


def _run(app: App, data_dir: Path, decisions: Decisions, advance: Callable[[int], None]) -> None:
    finished = threading.Event()

    def collect() -> None:
        statuses = ((each["id"], msgspec.convert(each, Decision)) for each in follow(app, model.STATUS, finished))
        while some := list(islice(statuses, _AT_ONCE)):
            advance(decisions.record(some))

    with ThreadPoolExecutor(1) as background:
        collecting = background.submit(collect)
        try:
            emberlog.session(NAME, conf=_SHORT_RUN, log=data_dir / "spark.log")
            app.run(once=True, quiet=True)
        finally:
            finished.set()
        collecting.result()


def _notices(app: App, stock: Counted[StockEvent], since_ms: int) -> Iterator[str]:
    for letter in follow(app, model.DEAD_LETTERS):
        if letter["timestamp_ms"] >= since_ms:
            yield f"dead letter: {letter['detail']}"
    ours = Scratch("CREATE TABLE events (id TEXT PRIMARY KEY);")
    ours.write("INSERT OR IGNORE INTO events VALUES (?)", ((event.event_id,) for event in stock))
    for report in follow(app, model.STOCK_REPORTS):
        if ours.value("SELECT 1 FROM events WHERE id = ?", report["id"]):
            yield f"stock: {report['detail']}"
