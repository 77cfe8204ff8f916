"""Runs the job on a broker and a registry inside this process: over given orders, or for `emberlog demo --serve`."""

import itertools
import json
import math
import random
import signal
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from datetime import UTC, datetime
from itertools import islice
from pathlib import Path
from typing import Protocol, TypeVar

import msgspec
from confluent_kafka.schema_registry import Schema, SchemaRegistryClient

import emberlog
from emberlog import App, Console, EmberlogError, LocalStack
from emberlog_orders import model, schemas
from emberlog_orders.application import NAME, validate_orders
from emberlog_orders.console import progress_bar, warn
from emberlog_orders.files.scratch import Scratch
from emberlog_orders.files.verdicts import Decisions
from emberlog_orders.generator import Shop
from emberlog_orders.model import MAIN_WAREHOUSE, Decision, Order, StockEvent
from emberlog_orders.publishing import follow, publish_orders, publish_stock
from emberlog_orders.settings import Settings

# A short run is over before the JVM's optimising compiler pays back the processor time that it takes.
_SHORT_RUN = {"spark.driver.defaultJavaOptions": "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC"}
_AT_ONCE = 100

Item = TypeVar("Item", covariant=True)

_PORT = 8080
_CUSTOMERS = 100_000
_ORDERS_PER_SECOND = 30
_COUNTRIES = {"GB": 500, "DE": 200, "FR": 150, "NL": 80, "IE": 60, None: 9, "Atlantis": 4}
_GARBAGE = (b'{"order_id": "order-by-hand", "note": "JSON, where Avro belongs"}', b"\x00\x00\x00\x00\x01\x20cut short")

# A light load leaves the JVM's optimising compiler nothing to pay back. Spark's own page would take a port.
_LIGHT_LOAD = _SHORT_RUN | {"spark.ui.enabled": "false"}


class Counted(Protocol[Item]):
    """A list, or records on disk: either can be gone through more than once."""

    def __iter__(self) -> Iterator[Item]: ...
    def __len__(self) -> int: ...


def decide(
    orders: Counted[Order], stock: Counted[StockEvent], settings: Settings, data_dir: Path | None, batch_size: int
) -> Decisions:
    """Returns when every order has its status. An order that `data_dir` has seen before keeps the status it had."""
    began_ms = time.time_ns() // 1_000_000
    decisions = Decisions()

    def expected(orders: Iterable[Order]) -> Iterator[Order]:
        remaining = iter(orders)
        while some := list(islice(remaining, _AT_ONCE)):
            decisions.expect(order.order_id for order in some)
            yield from some

    with LocalStack(data_dir) as stack, progress_bar() as progress:
        app = _app_on(stack, batch_size)
        validate_orders(app, settings).prepare()
        publish_stock(app, stock)
        publish_orders(app, expected(progress.track(orders, len(orders), description="Writing orders")))
        task = progress.add_task("Validating", total=len(orders))
        _run(app, stack.data_dir, decisions, lambda more: progress.advance(task, more))
        count, example = decisions.undecided()
        if count:
            raise EmberlogError(f"{count} orders got no status, among them {example}")
        warn(_notices(app, stock, began_ms))
        return decisions


def _app_on(stack: LocalStack, batch_size: int | None = None) -> App:
    servers, url, checkpoint = stack.bootstrap_servers, stack.registry_url, stack.data_dir / "checkpoints" / NAME
    return App(
        NAME, bootstrap_servers=servers, registry_url=url, checkpoint=checkpoint, max_offsets_per_trigger=batch_size
    )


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


def run_live_demo(seed: int, port: int | None) -> None:
    """Runs a shop that never closes, with something to see on each of the console's pages."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt), LocalStack() as stack, ExitStack() as running:
        console = _open_console(running, stack, port)
        print(f"Console   {console.url}\nBroker    {stack.bootstrap_servers}\nRegistry  {stack.registry_url}")
        print("Starting Spark. Press Ctrl-C to stop.", flush=True)
        app = _app_on(stack)
        _register_earlier_schema(app)
        validate_orders(app, Settings(), _quality()).prepare()
        emberlog.session(NAME, conf=_LIGHT_LOAD, log=stack.data_dir / "spark.log")
        closing = threading.Event()
        trading = running.enter_context(ThreadPoolExecutor(1)).submit(_trade, app, seed, closing)
        running.callback(closing.set)
        trading.add_done_callback(lambda _: None if closing.is_set() else signal.raise_signal(signal.SIGTERM))
        app.run(quiet=True)
        closing.set()
        trading.result()


def _open_console(running: ExitStack, stack: LocalStack, port: int | None) -> Console:
    if port is None:
        with suppress(EmberlogError):
            return _open_console(running, stack, _PORT)
    return running.enter_context(Console(stack.bootstrap_servers, stack.registry_url, port=port or 0))


def _register_earlier_schema(app: App) -> None:
    """As if the country had been added since, so that there are two versions to compare."""
    earlier = {**schemas.ORDER, "fields": [field for field in schemas.ORDER["fields"] if field["name"] != "country"]}
    registry = SchemaRegistryClient(emberlog.client_config(app.bootstrap_servers, app.registry_url).registry)
    registry.register_schema(f"{model.ORDERS}-value", Schema(json.dumps(earlier)))


def _quality() -> "emberlog.ExpectationValidator":
    from great_expectations import ExpectationSuite
    from great_expectations import expectations as gxe
    from great_expectations.expectations.metadata_types import FailureSeverity

    known = [country for country in _COUNTRIES if country not in (None, "Atlantis")]
    expectations = [
        gxe.ExpectColumnValuesToMatchRegex(column="order_id", regex="^order-"),
        gxe.ExpectColumnValuesToBeUnique(column="order_id"),
        gxe.ExpectColumnValuesToBeInSet(column="country", value_set=known, severity=FailureSeverity.WARNING),
        gxe.ExpectColumnProportionOfNonNullValuesToBeBetween(column="customer_id", min_value=0.8),
    ]
    return emberlog.ExpectationValidator(ExpectationSuite("order_quality", expectations))


def _trade(app: App, seed: int, closing: threading.Event) -> None:
    shop, rng = Shop(seed, _CUSTOMERS), random.Random(seed)
    careless = emberlog.client_config(app.bootstrap_servers).producer()
    publish_stock(app, shop.stock("opening", "COUNT", plenty=500, scarce=20))
    for second in itertools.count():
        demand = _ORDERS_PER_SECOND * (1 + 0.4 * math.sin(second / 20))
        orders = [shop.order(datetime.now(UTC)) for _ in range(round(demand))]
        for order in orders:
            (order.country,) = rng.choices(list(_COUNTRIES), list(_COUNTRIES.values()))
        publish_orders(app, orders)
        if second % 60 == 59:
            publish_stock(app, shop.stock(f"delivery-{second}", "DELIVERY", plenty=100, scarce=45))
        if second % 90 == 0:
            publish_stock(app, [StockEvent(f"no-sku-{second}", MAIN_WAREHOUSE, "DELIVERY", quantity=12)])
        if second % 45 < len(_GARBAGE):
            careless.produce(model.ORDERS, _GARBAGE[second % 45], b"careless-client")
            careless.flush(5)
        if second == 0:  # Spark's first batch is slow, and a backlog from it would dwarf all else in the charts
            next(follow(app, model.STATUS, closing), None)
        if closing.wait(1):
            return
