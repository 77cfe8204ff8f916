"""What every archive holds. The archives are never rewritten, so add to this and change nothing."""

from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from pathlib import Path

from emberlog import App
from emberlog_common.kafka.connection import Connection
from emberlog_orders.application import NAME, validate_orders
from emberlog_orders.model import Line, Order
from emberlog_orders.settings import Settings
from emberlog_registry.server import RegistryThread
from tests.support.requests import start_broker

FOLDER = Path(__file__).parent

# An archive is opened years after it was written, and nothing in it may have expired.
BROKER_SETTINGS = {"log.retention.ms": -1, "offsets.retention.minutes": 2**31 - 1}
JOB_SETTINGS = Settings(session_memory_days=1_000_000, repeat_window_days=1_000_000)

CODECS = ("none", "gzip", "snappy", "lz4", "zstd")
AVRO_SCHEMA = {"type": "record", "name": "Reading", "fields": [{"name": "level", "type": "long"}]}
JSON_SCHEMA = {"type": "object", "properties": {"level": {"type": "integer"}}, "additionalProperties": False}
EMAIL = "ann@example.org"


@contextmanager
def serving(data, settings=None):
    with (
        start_broker(data, BROKER_SETTINGS | (settings or {})) as broker,
        RegistryThread(Connection(broker.address)) as registry,
    ):
        yield broker.address, registry.url


def compressible(codec):
    return codec.encode() * 100


def order(id, customer, minute, sku, price=1, email=None):
    placed_at = datetime(2024, 1, 1, tzinfo=UTC) + timedelta(minutes=minute)
    return Order(id, customer, placed_at, email=email, lines=[Line(sku, 1, Decimal(price))])


def order_job(data, servers, registry_url, spark=None):
    checkpoint = data / "checkpoints" / NAME
    app = App(NAME, spark=spark, bootstrap_servers=servers, registry_url=registry_url, checkpoint=checkpoint, buckets=2)
    return validate_orders(app, JOB_SETTINGS)
