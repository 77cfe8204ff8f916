import logging
import signal
import uuid

import pytest
from hypothesis import HealthCheck, settings

from emberlog_common.kafka.connection import Connection

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.register_profile("soak", settings.get_profile("seeded"), derandomize=False, max_examples=3000, print_blob=True)
settings.load_profile("seeded")

# A background job ignores Ctrl-C, and so would every command that a test starts.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True)
def own_logging():
    """A command that runs in this process sets up its logging, which must end with the test."""
    level, handlers = logging.root.level, list(logging.root.handlers)
    yield
    logging.root.setLevel(level)
    logging.captureWarnings(False)
    for handler in list(logging.root.handlers):
        if handler not in handlers and type(handler).__module__.startswith("emberlog"):
            logging.root.removeHandler(handler)


@pytest.fixture(scope="session")
def broker(tmp_path_factory):
    from emberlog_broker.server.running import BrokerThread
    from tests.support import kafka

    folder = tmp_path_factory.mktemp("broker")
    listen = {"log.dirs": str(folder), "listeners": "PLAINTEXT://127.0.0.1:0"}
    with kafka.chosen_kafka(folder) if kafka.CHOSEN else BrokerThread(listen) as running:
        yield running


@pytest.fixture(scope="session")
def registry(broker):
    from emberlog_registry.server import RegistryThread

    with RegistryThread(Connection(broker.address)) as running:
        yield running


@pytest.fixture
def topic():
    return f"topic-{uuid.uuid4().hex[:12]}"


@pytest.fixture(scope="session")
def spark(tmp_path_factory):
    import emberlog

    folder = tmp_path_factory.mktemp("spark")
    conf = {
        "spark.master": "local[2,2]",  # a failed task is tried once more
        "spark.driver.defaultJavaOptions": "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC",
        "spark.sql.shuffle.partitions": "2",
        "spark.sql.warehouse.dir": str(folder / "warehouse"),
        "spark.sql.session.timeZone": "Asia/Kathmandu",  # nothing may depend on it
    }
    return emberlog.session("tests", conf=conf, log=folder / "spark.log")


@pytest.fixture(scope="session")
def secured(tmp_path_factory):
    from tests.support.secured import SecuredBroker

    with SecuredBroker(tmp_path_factory.mktemp("secured")) as running:
        yield running
