"""The order job's rules on Quix Streams, exactly once. It runs in an environment of its own, a process for each core.

python quix_orders.py BROKER SCHEMA_FOLDER NAME PROCESS_NUMBER COMMIT_SECONDS
"""

import io
import json
import sys
from collections import Counter
from decimal import Decimal
from pathlib import Path

import fastavro
from quixstreams import Application, State
from quixstreams.models import Deserializer, Serializer

LIMIT = Decimal(2000)
GAP, FUTURE = 3600, 24 * 3600

broker, schemas, name, process, commit_seconds = sys.argv[1:]
ORDER, STOCK_EVENT, VERDICT, STATUS = (
    fastavro.parse_schema(json.loads(Path(schemas, f"{file}.avsc").read_text()))
    for file in ("order", "stock_event", "verdict", "status")
)


def decode(schema: dict, value: bytes) -> dict:
    return fastavro.schemaless_reader(io.BytesIO(value[5:]), schema)


class OrderReader(Deserializer):
    def __call__(self, value: bytes, ctx: object) -> dict:
        return decode(ORDER, value)


class Writer(Serializer):
    def __init__(self, schema: dict) -> None:
        self._schema = schema

    def __call__(self, value: dict, ctx: object) -> bytes:
        written = io.BytesIO()
        fastavro.schemaless_writer(written, self._schema, value)
        return bytes(5) + written.getvalue()


def is_new(order: dict, state: State) -> bool:
    if state.exists(order["order_id"]):
        return False
    state.set(order["order_id"], True)
    return True


def details(lines: list[dict]) -> tuple[str, None] | None:
    if not lines:
        return "no_lines", None
    if any(not line["sku"].strip() for line in lines):
        return "empty_sku", None
    if any(line["quantity"] < 1 for line in lines):
        return "quantity_below_one", None
    return ("negative_price", None) if any(line["unit_price"] < 0 for line in lines) else None


def fraud(order: dict, logged: float, state: State) -> tuple[str, str] | None:
    sales = (line for line in order["lines"] if line["quantity"] > 0 and line["unit_price"] > 0)
    placed, total = order["placed_at"].timestamp(), sum(line["quantity"] * line["unit_price"] for line in sales)
    if order["customer_id"] is not None and placed - logged <= FUTURE:
        opened, latest, spent = state.get("session", (placed, placed, "0"))
        if placed - latest > GAP:
            state.set("session", (placed, placed, str(total)))
        elif opened - placed <= GAP:
            total += Decimal(spent)
            state.set("session", (opened, max(latest, placed), str(total)))
    return ("session_limit", f"the session's total is {total:.2f}, and the limit {LIMIT}") if total >= LIMIT else None


def screen(order: dict, key: bytes, timestamp: int, headers: object, state: State) -> dict:
    demand = Counter()
    for line in order["lines"]:
        if line["quantity"] > 0:
            demand[line["sku"].strip()] += line["quantity"]
    failures = {"details": details(order["lines"]), "fraud": fraud(order, timestamp / 1000, state)}
    return {"id": order["order_id"], "warehouse": order["warehouse"], "demand": demand, "failures": failures}


def shortage(order: dict, stock: dict) -> tuple[str, str] | None:
    for sku, quantity in order["demand"].items():
        if stock[sku] is None:
            return "unknown_sku", f"{order['warehouse']} does not stock {sku!r}"
        if (available := stock[sku][0] - stock[sku][1]) < quantity:
            return "out_of_stock", f"{quantity} of {sku} wanted, {available} available"
    return None


def reserve(value: bytes, state: State) -> dict | None:
    if value[0] == 0:  # a stock event is framed Avro, and a screened order is JSON
        count = decode(STOCK_EVENT, value)
        state.set(f"stock/{count['sku']}", (count["quantity"], state.get(f"stock/{count['sku']}", (0, 0))[1]))
        return None
    order = json.loads(value)
    stock = {sku: state.get(f"stock/{sku}") for sku in order["demand"]}
    order["failures"]["inventory"] = shortage(order, stock)
    if not any(order["failures"].values()):
        for sku, (on_hand, held) in stock.items():
            state.set(f"stock/{sku}", (on_hand, held + order["demand"][sku]))
        state.set(f"holds/{order['id']}", order["demand"])
    return order


def verdicts_of(order: dict) -> list[dict]:
    verdicts = []
    for check, failure in order["failures"].items():
        reason, detail = failure or (None, None)
        result = "FAIL" if failure else "PASS"
        verdicts.append({"id": order["id"], "check": check, "result": result, "reason": reason, "detail": detail})
    return verdicts


def status_of(verdicts: list[dict]) -> dict:
    failed = [verdict for verdict in verdicts if verdict["reason"]]
    status = "FAILED" if failed else "VALIDATED"
    return {"id": verdicts[0]["id"], "status": status, "failed_checks": failed, "errors": [], "warnings": []}


app = Application(
    broker,
    consumer_group=name,
    auto_offset_reset="earliest",
    processing_guarantee="exactly-once",
    commit_interval=float(commit_seconds),
    consumer_poll_timeout=float(commit_seconds) / 10,  # a commit that is due waits for the poll
    consumer_extra_config={"fetch.wait.max.ms": 50},
    state_dir=f"state-{process}",
)
orders = app.topic("orders", value_deserializer=OrderReader())
# Screened orders follow the stock events in their topic, so a warehouse sees the stock that was written before them.
by_warehouse = app.topic("warehouse-inventory", key_serializer="str", value_deserializer="bytes")
verdicts = app.topic("order-validations", key_serializer="str", value_serializer=Writer(VERDICT))
statuses = app.topic("order-status", key_serializer="str", value_serializer=Writer(STATUS))

screened = app.dataframe(orders).filter(is_new, stateful=True).apply(screen, stateful=True, metadata=True)
screened.to_topic(by_warehouse, key=lambda order: order["warehouse"])
judged = app.dataframe(by_warehouse).apply(reserve, stateful=True).filter(bool).apply(verdicts_of)
records = judged.apply(lambda found: [*found, status_of(found)], expand=True)
records.to_topic(lambda record, *_: statuses if "status" in record else verdicts, key=lambda record: record["id"])
app.run()
