"""One Emberlog and one Apache Kafka for the whole run, with the same settings."""

import pytest

from benchmarks.peers.kafka import SMALL_JVM, Kafka
from emberlog_broker.server.running import BrokerThread

pytest.register_assert_rewrite("tests.peers.script", "tests.peers.scenarios")

SETTINGS = {
    "group.initial.rebalance.delay.ms": "0",
    "group.min.session.timeout.ms": "100",
    "offsets.topic.num.partitions": "2",
    "transaction.state.log.num.partitions": "2",
    "transaction.abort.timed.out.transaction.cleanup.interval.ms": "200",
    "log.cleaner.backoff.ms": "200",
    "log.retention.ms": "-1",  # the scenarios stamp their records in 1970
}


class Emberlog:
    """As with `Kafka`, entering again restarts it on the same data."""

    def __init__(self, directory):
        self.data_directory = directory

    def __enter__(self):
        self._thread = BrokerThread(
            SETTINGS | {"log.dirs": str(self.data_directory), "listeners": "PLAINTEXT://127.0.0.1:0"}
        )
        self.address = self._thread.__enter__().address
        return self

    def __exit__(self, *error):
        self._thread.__exit__(*error)


@pytest.fixture(scope="session")
def kafka(tmp_path_factory):
    with Kafka(tmp_path_factory.mktemp("kafka"), SETTINGS, SMALL_JVM) as running:
        yield running


@pytest.fixture(scope="session")
def emberlog(tmp_path_factory):
    with Emberlog(tmp_path_factory.mktemp("emberlog")) as running:
        yield running
