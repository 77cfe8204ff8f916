"""The order job's fraud rule as a process of its own, with confluent-kafka alone: python jobs/fraud_service.py [--help]

It answers the orders that `order_validation.py --fraud-service` asks about. The sessions are in memory, so each start
reads the requests from their beginning. The job ignores the answers that it has had before.
"""

import argparse
import json
from contextlib import closing, suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from typing import Any, cast

from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaException, Producer, TopicPartition
from confluent_kafka.schema_registry import SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroDeserializer
from confluent_kafka.serialization import MessageField, SerializationContext

REQUESTS, ANSWERS = "fraud-requests", "fraud-answers"
GAP, FUTURE = timedelta(minutes=60), timedelta(hours=24)


@dataclass
class Session:
    opened_at: datetime
    latest_at: datetime
    total: Decimal = Decimal(0)


def answer(order: dict[str, Any], asked_at: datetime, sessions: dict[str, Session]) -> dict[str, str]:
    """Adds the order to its customer's session, and returns the total. The job knows the limit."""
    customer, at = order["customer_id"], order["placed_at"]
    session = sessions.get(customer)
    stands_alone = customer is None or at - asked_at > FUTURE or (session and session.opened_at - at > GAP)
    if stands_alone or session is None or at - session.latest_at > GAP:
        session = Session(at, at)
    if not stands_alone:
        sessions[customer] = session
    session.latest_at = max(session.latest_at, at)
    session.total += sum(max(line["quantity"], 0) * max(line["unit_price"], 0) for line in order["lines"])
    return {"order_id": order["order_id"], "session_total": str(session.total)}


def serve(servers: str, registry_url: str) -> None:
    read = AvroDeserializer(SchemaRegistryClient({"url": registry_url}))
    producer = Producer({"bootstrap.servers": servers, "enable.idempotence": True, "message.timeout.ms": 0})
    settings = {"bootstrap.servers": servers, "group.id": "fraud-service", "enable.auto.commit": False}
    sessions: dict[str, Session] = {}
    with closing(Consumer({**settings, "isolation.level": "read_committed"})) as consumer:
        # A request's key is its order's id, so only one partition keeps a customer's orders in their order.
        if len(consumer.list_topics(REQUESTS, timeout=30).topics[REQUESTS].partitions) != 1:
            raise SystemExit(f"error: the topic {REQUESTS} must exist, with one partition")
        consumer.assign([TopicPartition(REQUESTS, 0, OFFSET_BEGINNING)])
        while True:
            for request in consumer.consume(1000, 0.1):
                if request.error():
                    raise KafkaException(request.error())
                order = cast(dict[str, Any], read(request.value(), SerializationContext(REQUESTS, MessageField.VALUE)))
                asked_at = datetime.fromtimestamp(request.timestamp()[1] / 1000, UTC)
                # Orders take their stock in the order of these answers, so they too go to one partition.
                producer.produce(ANSWERS, json.dumps(answer(order, asked_at, sessions)), request.key(), partition=0)
            while producer.flush(0.2):
                pass


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Answer the order job's fraud requests.")
    parser.add_argument("--bootstrap-servers", default="127.0.0.1:9092")
    parser.add_argument("--registry-url", default="http://127.0.0.1:8081")
    options = parser.parse_args()
    with suppress(KeyboardInterrupt):
        serve(options.bootstrap_servers, options.registry_url)
