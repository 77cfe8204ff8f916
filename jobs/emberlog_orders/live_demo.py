"""`emberlog demo --serve`: a shop that never closes, with something to see on each of the console's pages."""

import itertools
import json
import math
import random
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from datetime import UTC, datetime

from confluent_kafka.schema_registry import Schema, SchemaRegistryClient

import emberlog
from emberlog import App, Console, EmberlogError, LocalStack
from emberlog_orders import model, schemas
from emberlog_orders.application import NAME, validate_orders
from emberlog_orders.following import follow
from emberlog_orders.generator import Shop
from emberlog_orders.model import MAIN_WAREHOUSE, StockEvent
from emberlog_orders.publishing import publish_orders, publish_stock
from emberlog_orders.settings import Settings

_PORT = 8080
_CUSTOMERS = 100_000
_ORDERS_PER_SECOND = 30
_COUNTRIES = {"GB": 500, "DE": 200, "FR": 150, "NL": 80, "IE": 60, None: 9, "Atlantis": 4}
_GARBAGE = (b'{"order_id": "order-by-hand", "note": "JSON, where Avro belongs"}', b"\x00\x00\x00\x00\x01\x20cut short")

# A light load leaves the JVM's optimising compiler nothing to pay back. Spark's own page would take a port.
_SPARK = {"spark.driver.defaultJavaOptions": "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC", "spark.ui.enabled": "false"}


def run(seed: int, port: int | None) -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt), LocalStack() as stack, ExitStack() as running:
        console = _open_console(running, stack, port)
        print(f"Console   {console.url}\nBroker    {stack.bootstrap_servers}\nRegistry  {stack.registry_url}")
        print("Starting Spark. Press Ctrl-C to stop.", flush=True)
        app = App(
            NAME,
            bootstrap_servers=stack.bootstrap_servers,
            registry_url=stack.registry_url,
            checkpoint=stack.data_dir / "checkpoints" / NAME,
        )
        _register_earlier_schema(app)
        validate_orders(app, Settings(), _quality()).prepare()
        emberlog.session(NAME, conf=_SPARK, log=stack.data_dir / "spark.log")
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
