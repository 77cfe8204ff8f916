"""The shop's services in this process, with the test in the place of the validation job."""

import json
import uuid
from contextlib import ExitStack, contextmanager
from email import message_from_bytes, policy

import httpx
from aiosmtpd.controller import Controller
from confluent_kafka.schema_registry import SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroSerializer
from confluent_kafka.serialization import SerializationContext

from emberlog import App, Serving
from emberlog_broker.server.running import BrokerThread
from emberlog_common.kafka.connection import Connection
from emberlog_orders import model
from emberlog_orders.application import NAME, validate_orders
from emberlog_orders.mail.mailer import email_service
from emberlog_orders.publishing import follow
from emberlog_orders.service.running import orders_service
from emberlog_orders.settings import MailSettings, Settings
from emberlog_orders.view.log import LogClient
from emberlog_registry.server import RegistryThread
from tests.support.commands import Commands
from tests.support.waiting import free_port


def new_name(kind="o"):
    return f"{kind}{uuid.uuid4().hex[:12]}"


def an_order(sku="MUG", quantity=1, price="2.55", **fields):
    return {"order_id": new_name(), "lines": [{"sku": sku, "quantity": quantity, "unit_price": price}], **fields}


def files_with(folder, *texts):
    files = (path for path in folder.rglob("*") if path.is_file())
    return [path.name for path in files if any(text.encode() in _content(path) for text in texts)]


def _content(path):
    try:
        return path.read_bytes()
    except FileNotFoundError:
        return b""


class Decider:
    def __init__(self, servers, registry_url):
        self.log = LogClient(servers, registry_url)
        self._registry = SchemaRegistryClient(self.log.registry)
        self._status = AvroSerializer(self._registry, conf={"auto.register.schemas": False, "use.latest.version": True})

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.log.close()

    def decide(self, id, status="VALIDATED", check="inventory"):
        found = [{"check": check, "reason": "out_of_stock", "detail": None}]
        failed, errors = (found if status == each else [] for each in ("FAILED", "ERROR"))
        record = {"id": id, "status": status, "failed_checks": failed, "errors": errors, "warnings": []}
        value = self._status(record, SerializationContext(model.STATUS, "value"))
        self.log.write(model.STATUS, id.encode(), value).result()

    def framed(self, topic, schema, record):
        return AvroSerializer(self._registry, json.dumps(schema))(record, SerializationContext(topic, "value"))


class Bench:
    """A broker that can be stopped and started, with a registry and the job's topics."""

    def __init__(self, folder):
        self.address, self._running = f"127.0.0.1:{free_port()}", ExitStack()
        self._settings = {
            "log.dirs": str(folder),
            "listeners": f"PLAINTEXT://{self.address}",
            "num.partitions": 3,
            "offsets.topic.num.partitions": 1,
            "group.initial.rebalance.delay.ms": 0,
            "log.cleaner.backoff.ms": 100,
        }
        self.cli = Commands(self.address)

    def __enter__(self):
        self.start_broker()
        self._running.callback(self.stop_broker)
        url = self._running.enter_context(RegistryThread(Connection(self.address))).url
        self.app = validate_orders(App(NAME, bootstrap_servers=self.address, registry_url=url), Settings())
        self.app.prepare()
        decider = self._running.enter_context(Decider(self.address, url))
        self.log, self.decide, self.framed = decider.log, decider.decide, decider.framed
        return self

    def __exit__(self, *_):
        self._running.close()

    def start_broker(self):
        self._broker = BrokerThread(self._settings).__enter__()

    def stop_broker(self):
        self._broker.__exit__()

    @contextmanager
    def api(self, folder, settings=None):
        with (
            orders_service(self.log, settings or Settings(), folder, Serving(), 0) as service,
            httpx.Client(base_url=service.url, timeout=120) as client,
        ):
            client.shop = service.shop
            yield client

    def mailer(self, folder, **settings):
        return email_service(self.log, Settings(mail=MailSettings(**settings)), folder)

    def logged(self, topic, *ids):
        return [record for record in follow(self.app, topic) if record["order_id"] in ids]


class MailServer:
    """`answers` gives an address the replies to its RCPT commands, one for each try. After those it is accepted.

    Under the key `DATA`, it has the replies to messages.
    """

    def __init__(self, port=None, answers=None, **options):
        self.port, self.answers, self.received, self.tries = port or free_port(), answers or {}, [], []
        self._controller = Controller(self, "127.0.0.1", self.port, ready_timeout=60, **options)

    def __enter__(self):
        self._controller.start()
        return self

    def __exit__(self, *_):
        self._controller.stop()

    async def handle_RCPT(self, server, session, envelope, address, options):
        self.tries.append(address)
        if self.answers.get(address):
            return self.answers[address].pop(0)
        envelope.rcpt_tos.append(address)
        return "250 OK"

    async def handle_DATA(self, server, session, envelope):
        if self.answers.get("DATA"):
            return self.answers["DATA"].pop(0)
        self.received.append((envelope.rcpt_tos, message_from_bytes(envelope.content, policy=policy.default)))
        return "250 OK"

    def to(self, address):
        return [message for recipients, message in self.received if recipients == [address]]
