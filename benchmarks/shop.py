"""Made-up orders and stock, and the way into a topic for them."""

from collections.abc import Iterable
from datetime import UTC, datetime
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from confluent_kafka import Producer

from benchmarks.servers import Servers
from emberlog_connectors.avro import AvroEncoder, arrow_type
from emberlog_orders.model import MAIN_WAREHOUSE
from emberlog_orders.schemas import ORDER, STOCK_EVENT

PARTITIONS = 2
CUSTOMERS = 200_000
# A key goes to the partition that the peers would choose for it.
PRODUCER = {"enable.idempotence": True, "partitioner": "murmur2_random", "log_level": 0}
_SKUS = 4000
_FIRST_ORDER_MICROS = int(datetime(2024, 1, 1, tzinfo=UTC).timestamp()) * 10**6
_MICROS_APART = 20_000


def orders(count: int) -> pa.StructArray:
    """Of 1 to 4 lines. Some fail each check, one in twenty is a guest's, and many a session has several."""
    rng = np.random.default_rng(0)
    bounds = np.concatenate([[0], rng.integers(1, 5, count).cumsum()]).astype(np.int32)
    skus = rng.integers(0, _SKUS, bounds[-1])
    prices = pa.array([Decimal(int(cents)).scaleb(-2) for cents in rng.integers(99, 9999, _SKUS)]).take(skus)
    quantities = rng.choice([0, 1, 2, 3, 40], len(skus), p=[0.005, 0.5, 0.3, 0.18, 0.015])
    lines = pa.StructArray.from_arrays([_named("SKU-", skus), quantities, prices], ["sku", "quantity", "unit_price"])
    customers = _named("customer-", rng.integers(0, CUSTOMERS, count))
    columns = {
        "order_id": _named("order-", np.arange(count)),
        "customer_id": pc.if_else(rng.random(count) < 0.05, None, customers),
        "placed_at": _FIRST_ORDER_MICROS + np.arange(count) * _MICROS_APART,
        "warehouse": pa.repeat(MAIN_WAREHOUSE, count),
        "country": pa.repeat("United Kingdom", count),
        "lines": pa.ListArray.from_arrays(bounds, lines),
    }
    fields = list(arrow_type(ORDER))
    arrays = [pa.array(columns.get(field.name, pa.nulls(count))).cast(field.type) for field in fields]
    return pa.StructArray.from_arrays(arrays, fields=fields)


def stock() -> pa.StructArray:
    """Each SKU is ample, sold out or unknown, so that no verdict depends on how partitions interleave."""
    counts = [
        {"event_id": sku, "warehouse": MAIN_WAREHOUSE, "kind": "COUNT", "sku": sku, "quantity": index % 100 * 10**9}
        for index, sku in enumerate(_named("SKU-", np.arange(_SKUS - 20)).to_pylist())
    ]
    return pa.array(counts, arrow_type(STOCK_EVENT))


def order_records(some: pa.StructArray, schema_id: int) -> list[tuple[str, bytes]]:
    return keyed(some, AvroEncoder(ORDER, schema_id).encode(some))


def keyed(some: pa.StructArray, values: pa.Array) -> list[tuple[str, bytes]]:
    keys = pc.coalesce(some.field("customer_id"), some.field("order_id"))
    return list(zip(keys.to_numpy(zero_copy_only=False), values.to_numpy(zero_copy_only=False), strict=True))


def stock_records(schema_id: int) -> list[tuple[str, bytes]]:
    return [(MAIN_WAREHOUSE, value) for value in AvroEncoder(STOCK_EVENT, schema_id).encode(stock()).to_pylist()]


def publish(
    servers: Servers, topic: str, records: Iterable[tuple[str, bytes]], *, in_transaction: bool = False
) -> Producer:
    """A transaction is left open, for the caller to commit."""
    settings = {"bootstrap.servers": servers.bootstrap, "linger.ms": 50, "queue.buffering.max.messages": 0}
    transaction = {"transactional.id": topic, "transaction.timeout.ms": 900_000} if in_transaction else {}
    producer = Producer(PRODUCER | settings | transaction)
    if in_transaction:
        producer.init_transactions()
        producer.begin_transaction()
    for key, value in records:
        producer.produce(topic, value, key)
    producer.flush()
    return producer


def _named(prefix: str, numbers: np.ndarray) -> pa.StringArray:
    return pc.binary_join_element_wise(prefix, pc.utf8_lpad(pa.array(numbers).cast(pa.string()), 7, "0"), "")
