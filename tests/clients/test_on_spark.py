"""One Spark run over SASL_SSL with a registry on HTTPS. The order job has the rights in docs/guide/security.md."""

import json
import os
import re
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import pytest

from emberlog import App
from emberlog_common.kafka.connection import VARIABLE
from emberlog_orders import model
from emberlog_orders.application import NAME, validate_orders
from emberlog_orders.generator import generate
from emberlog_orders.publishing import follow, publish_orders, publish_stock
from emberlog_orders.settings import Settings
from tests.support.clients import REGISTRY_PASSWORD, grant_as_documented, properties, secured_registry, write_properties
from tests.support.commands import Commands
from tests.support.secured import SecuredBroker

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]

JOB = Path(__file__).parents[2] / "jobs/order_validation.py"
ORDERS = 200


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("secured-spark")
    (folder / "shown").mkdir()
    with SecuredBroker(folder) as secured, mock.patch.dict(os.environ):
        for user in ("registry", "orders", "loader"):
            secured.add_user(user)
            grant_as_documented(secured, user, folder)
        with secured_registry(secured, "registry", folder) as registry:

            def log_in(user):
                addresses = {"bootstrap.servers": secured.address, "schema.registry.url": registry.url}
                settings = properties(secured, user) | registry.settings | addresses
                os.environ[VARIABLE] = str(write_properties(folder / f"{user}.properties", settings))
                return validate_orders(App(NAME), Settings())

            log_in("orders").prepare()
            orders, stock = generate(ORDERS, seed=7)
            (loader := log_in("loader")).prepare()
            publish_stock(loader, stock)
            publish_orders(loader, [replace(order, email="a@example.org") for order in orders])

            log_in("admin")
            cli, key = Commands(secured.address), secured.keystore("analyst").read_text()
            cli.run("produce", "plain", stdin="ember\n")
            secured.allow("analyst", "Create Read Write", topic="copy", group="g")
            secured.allow("analyst", "Read", topic="plain")
            secured.allow("analyst", "Write", transactional_id="emberlog-", prefixed=True)
            options = {
                "kafka.bootstrap.servers": secured.address,
                "kafka.security.protocol": "SASL_SSL",
                "kafka.sasl.mechanism": "PLAIN",
                "kafka.sasl.jaas.config": f'M required username="analyst" password="{secured.add_user("analyst")}";',
                "kafka.ssl.truststore.location": str(secured.ca_file),
                "kafka.ssl.keystore.key": key,
                "kafka.ssl.keystore.certificate.chain": key[key.index("-----BEGIN CERT") :],
                "schema.registry.url": registry.url,
                **registry.settings,
            }
            (folder / "options.json").write_text(json.dumps(options))

            log_in("orders")
            with (folder / "shown/output").open("w") as output:
                command = [sys.executable, Path(__file__).with_name("queries_with_secrets.py"), folder, JOB]
                ended = subprocess.run(command, cwd=folder, stdout=output, stderr=output, check=False)
            printed = (folder / "shown/output").read_text()
            assert ended.returncode == 0, printed[-5000:]

            secured.add_user("reader")
            secured.allow("reader", "Read", topic=model.STATUS)
            statuses = list(follow(log_in("reader"), model.STATUS))
            log_in("admin")
            yield SimpleNamespace(
                shown=folder / "shown",
                printed=printed,
                orders=orders,
                statuses=statuses,
                lags=[cli.json("group", "describe", group)["total_lag"] for group in (NAME, "g")],
                secrets=[
                    secured.password("orders"),
                    secured.password("analyst"),
                    REGISTRY_PASSWORD,
                    key.split("\n")[1],
                ],
            )


def test_the_order_job_needs_only_the_documented_rights(run):
    assert sorted(status["id"] for status in run.statuses) == sorted(order.order_id for order in run.orders)
    assert {status["status"] for status in run.statuses} == {"VALIDATED", "FAILED"}
    assert "not authorized" not in run.printed.partition(f"{NAME}: broker")[2]
    assert run.lags == [0, 0]


def test_a_query_works_with_the_options_of_sparks_kafka_connector(run):
    assert "copied: ['ember']" in run.printed
    assert re.search("^in one line: AccessError not authorized: .* on the topic forbidden$", run.printed, re.MULTILINE)
    assert "a table: OptionError Spark stores a catalog table's options" in run.printed


def test_nothing_that_spark_shows_or_keeps_holds_a_secret(run):
    files = {path: path.read_bytes() for path in run.shown.rglob("*") if path.is_file()}
    assert any(b"SparkListenerSQLExecutionStart" in content for content in files.values())
    assert b"MicroBatchExecution" in files[run.shown / "spark.log"]
    assert "SASL_SSL" in run.printed, "options that are not secret are shown"
    leaks = [
        (path.name, secret) for path, content in files.items() for secret in run.secrets if secret.encode() in content
    ]
    assert leaks == []
