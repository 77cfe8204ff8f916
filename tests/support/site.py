"""One App on Spark with a broker and a registry, and validators for it."""

from __future__ import annotations  # so that the state's annotations are text, as in many a user's job

import json
from dataclasses import dataclass
from decimal import Decimal

from pyspark.sql import functions as F

from emberlog import PASS, App, ColumnValidator, Feed, KeyedValidator, Lookup, ReservingValidator, fail
from emberlog_common.kafka.connection import Connection
from emberlog_pipelines import schemas
from emberlog_registry.client import RegistryClient
from tests.support.avro import frame, record, unframe
from tests.support.confluent import consume, produce

PAYMENT = record("Payment", id="string", account="string", amount="long")


class Site:
    """One App's name, topics and checkpoint."""

    def __init__(self, spark, broker, registry, topic, checkpoint):
        self.name, self.address, self.checkpoint, self.partitions = topic, broker.address, checkpoint, 1
        self._settings = {"spark": spark, "bootstrap_servers": broker.address, "registry_url": registry.url}

    def bare(self, **settings):
        return App(self.name, **{"checkpoint": self.checkpoint, "buckets": 1, **self._settings, **settings})

    def app(self, *validators, **settings):
        topics = {"into": f"{self.name}-status", "passed": f"{self.name}-good", "failed": f"{self.name}-bad"}
        app = self.bare(**settings).validate(self.name, id="id", validators=validators, schema=PAYMENT, **topics)
        app.prepare()
        return app

    def send(self, *rows, to=""):
        id = RegistryClient(Connection(registry_url=self._settings["registry_url"])).register(
            f"{self.name}{to}-value", json.dumps(PAYMENT)
        )
        values = [dict(zip(("id", "account", "amount"), row, strict=True)) for row in rows]
        produce(self.address, self.name + to, [(value["account"], frame(PAYMENT, value, id)) for value in values])

    def messages(self, suffix):
        return [each for some in consume(self.address, f"{self.name}-{suffix}", self.partitions) for each in some]

    def statuses(self):
        statuses = (unframe(schemas.STATUS, message.value()) for message in self.messages("status"))
        return sorted((each["id"], *(f["reason"] for f in each["failed_checks"] + each["errors"])) for each in statuses)


def kinds(topic):
    """Local classes travel by value, as those of a job's script do."""

    @dataclass
    class Spent:
        total: Decimal = Decimal(0)

    class Limit(KeyedValidator):
        key, state, ttl = "account", Spent, None
        limits = Lookup(f"{topic}-limits", schema=PAYMENT)
        unlucky: int = 13

        def check(self, payment, spent):
            spent.total += payment.amount
            1 / (payment.amount - self.unlucky)
            return fail("limit") if spent.total > getattr(self.limits.get(payment.account), "amount", 10) else PASS

    class Even(ColumnValidator):
        def check(self, payment):
            return F.when(payment["amount"] % 2 == 1, "odd")

    class Credit(ReservingValidator):
        key, state, feed = "account", Spent, Feed(f"{topic}-credit", id="id", key="account", schema=PAYMENT)

        def check(self, payment, credit):
            credit.total -= payment.amount
            return fail("no_credit") if credit.total < 0 else PASS

        def apply(self, top_up, credit):
            credit.total += top_up.amount

    return Limit, Even, Credit
