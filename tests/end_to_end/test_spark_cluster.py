"""The order job on a standalone cluster, submitted as docs/guide/spark.md says."""

import os
import shutil
import signal
import subprocess
import sys
import sysconfig
import venv
from contextlib import contextmanager, suppress
from dataclasses import asdict
from importlib.util import find_spec
from pathlib import Path

import pytest

from emberlog import PASS, App, Validator, fail
from emberlog.testing import Harness
from emberlog_common.kafka.connection import Connection
from emberlog_orders import model, schemas
from emberlog_orders.application import NAME, validate_orders
from emberlog_orders.fraud import Fraud
from emberlog_orders.generator import generate
from emberlog_orders.inventory import Inventory
from emberlog_orders.publishing import follow, publish_orders, publish_stock
from emberlog_orders.settings import Settings
from emberlog_registry.server import RegistryThread
from tests.support.broker_process import BrokerProcess
from tests.support.processes import QUICK_JVM, run
from tests.support.samples import ORDER_KINDS, order_sample
from tests.support.spark_cluster import SPARK_HOME, SparkCluster, bare_environment
from tests.support.waiting import wait_for

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]

JOB = Path(__file__).parents[2] / "jobs/order_validation.py"
EMBERLOG = ["emberlog", *(f"emberlog_{part}" for part in ("common", "broker", "registry", "connectors", "pipelines"))]
ORDERS, PER_BATCH = 1200, 300


def copy_packages(names, folder):
    for name in names:
        shutil.copytree(Path(find_spec(name).origin).parent, folder / name)
    return folder


def new_python(folder, *start_up):
    """It has our dependencies but not Emberlog: a folder on the path, unlike a site, doesn't run its .pth files."""
    venv.create(folder, symlinks=True)
    lines = [sysconfig.get_path("purelib"), *map(str, start_up)]
    (next(folder.glob("lib/*/site-packages")) / "test.pth").write_text("\n".join(lines))
    return folder / "bin/python"


def can_import(python, name):
    command = [python, "-I", "-c", f"import {name}"]
    return subprocess.run(command, capture_output=True, check=False).returncode == 0


def note_opened_segments(notes):
    """A line of a .pth file, after which Python writes down each log segment that it opens."""
    is_segment = "event == 'open' and str(details[0]).endswith('00000.log')"
    note = f"print(details[0], file=open({str(notes)!r}, 'a'), flush=True)"
    return f"import sys; sys.addaudithook(lambda event, details: {is_segment} and {note})"


class Details(Validator):
    """The job's own check needs a JVM. These are the faults that generated orders have."""

    def check(self, order):
        if any(line.quantity < 1 for line in order.lines):
            return fail("quantity_below_one")
        return fail("negative_price") if any(line.unit_price < 0 for line in order.lines) else PASS


def failures_in_memory(orders, stock):
    harness = Harness([Details(), Fraud(Settings()), Inventory()], schema=schemas.ORDER, id="order_id")
    for event in stock:
        harness.send(model.INVENTORY, asdict(event))
    outcomes = harness.check_all(map(asdict, orders))
    return {order.order_id: outcome.reasons for order, outcome in zip(orders, outcomes, strict=True)}


@contextmanager
def on_a_cluster(folder):
    """Gives the App, the cluster, and a function that submits the job and gives its process."""
    installed = copy_packages(EMBERLOG, folder / "installed")
    archive = shutil.make_archive(folder / "packages", "gztar", installed)
    validators = shutil.make_archive(folder / "validators", "zip", copy_packages(["emberlog_orders"], folder / "own"))
    driver_python = new_python(folder / "driver", installed)
    executor_python = new_python(folder / "executor", note_opened_segments(folder / "opened"))
    assert not can_import(executor_python, "emberlog")
    assert not can_import(driver_python, "emberlog_orders")
    settings = {
        "spark.pyspark.python": executor_python,
        "spark.pyspark.driver.python": driver_python,
        "spark.executorEnv.PYTHONPATH": "packages",
        "spark.driver.host": "127.0.0.1",
        "spark.ui.enabled": "false",
        "spark.driver.defaultJavaOptions": QUICK_JVM,
        "spark.executor.defaultJavaOptions": QUICK_JVM,
    }

    @contextmanager
    def submitted(*arguments, **variables):
        command = [
            *(SPARK_HOME / "bin/spark-submit", "--master", cluster.url),
            *("--archives", f"{archive}#packages", "--py-files", validators),
            *(part for name, value in settings.items() for part in ("--conf", f"{name}={value}")),
            *(JOB, "--bootstrap-servers", broker.address, "--registry-url", registry.url),
            *("--checkpoint", folder / "checkpoint", *arguments, "--once"),
        ]
        environment = bare_environment() | {"EMBERLOG_DIRECT_READS": "false", **variables}
        with (folder / "job.log").open("wb") as output:
            streams = {"stdout": output, "stderr": output, "start_new_session": True}
            job = subprocess.Popen(list(map(str, command)), env=environment, cwd=folder, **streams)
        try:
            yield job
            assert job.wait(400) == 0, (folder / "job.log").read_text()[-5000:]
        finally:
            with suppress(ProcessLookupError):
                os.killpg(job.pid, signal.SIGKILL)
            job.wait()

    with (
        BrokerProcess(folder) as broker,
        RegistryThread(Connection(broker.address)) as registry,
        SparkCluster(folder) as cluster,
    ):
        app = validate_orders(App(NAME, bootstrap_servers=broker.address, registry_url=registry.url), Settings())
        app.prepare()
        yield app, cluster, submitted


def test_the_order_job_survives_an_executors_death(tmp_path):
    (orders, stock), log = generate(ORDERS, seed=7), tmp_path / "job.log"
    with on_a_cluster(tmp_path) as (app, cluster, submitted):
        publish_stock(app, stock)
        publish_orders(app, orders)
        with submitted("--max-offsets-per-trigger", PER_BATCH) as job:
            # By the third batch both executors hold state, and one of them has started on more.
            wait_for(lambda: job.poll() is not None or any(tmp_path.glob("checkpoint/**/state/*/*/3.changelog")), 400)
            assert job.poll() is None, log.read_text()[-5000:]
            executors = cluster.executor_ids()
            assert len(executors) == 2
            os.kill(executors[0], signal.SIGKILL)
        statuses = list(follow(app, model.STATUS))
        verdicts = list(follow(app, model.VALIDATIONS))

    assert "Lost executor" in log.read_text()
    assert not (tmp_path / "opened").exists(), "an executor read the broker's files"
    found = {status["id"]: {each["check"]: each["reason"] for each in status["failed_checks"]} for status in statuses}
    assert found == failures_in_memory(orders, stock)
    assert sum("inventory" in reasons for reasons in found.values()) > 20, "the stock must matter"
    assert len(statuses) == ORDERS
    assert len(verdicts) == 3 * ORDERS


@pytest.mark.soak
def test_a_sample_gets_its_verdicts_though_the_state_moves_midway(tmp_path):
    sample = order_sample(ORDER_KINDS[-1], tmp_path)
    with on_a_cluster(tmp_path) as (app, _, submitted):
        where = ("--bootstrap-servers", app.bootstrap_servers, "--registry-url", app.registry_url)
        # The second load repeats the orders of the first, which only the moved state knows.
        for files, buckets in (([sample.files[0], "--stock", sample.stock], "1"), (sample.files, "2")):
            run([sys.executable, "-m", "emberlog", "orders", "load", *files, *where], tmp_path)
            with submitted(EMBERLOG_BUCKETS=buckets):
                pass
        statuses = list(follow(app, model.STATUS))

    assert "to 2 buckets in 3 operators" in (tmp_path / "job.log").read_text()
    found = [[each["id"], each["status"], "+".join(one["check"] for one in each["failed_checks"])] for each in statuses]
    assert sorted(found) == sorted(sample.expected())
