import json
import signal
import subprocess
import sys

import pytest

from emberlog_common.kafka.connection import Connection
from emberlog_registry.client import RegistryClient
from tests.support.avro import frame, record
from tests.support.commands import Commands
from tests.support.confluent import create_topic, produce
from tests.support.waiting import wait_for

PAYMENT = record("Payment", account="string", amount="long")


class Bank(Commands):
    """A topic of payments, with a schema, and one of the accounts' owners, without."""

    def __init__(self, address, url, topic):
        super().__init__(address)
        self.url, self.payments, self.owners = ("--registry-url", url), topic, f"{topic}.owners"
        create_topic(address, self.payments, partitions=2)
        create_topic(address, self.owners)
        self._schema_id = RegistryClient(Connection(registry_url=url)).register(f"{topic}-value", json.dumps(PAYMENT))
        self.pay(("a", 1), ("b", 20), ("a", 300))
        produce(address, self.owners, [("a", "old"), ("a", "Ann\x1b[0m\x9b"), ("b", "gone"), ("b", None)])

    def pay(self, *payments):
        values = [{"account": account, "amount": amount} for account, amount in payments]
        produce(
            self.address, self.payments, [(each["account"], frame(PAYMENT, each, self._schema_id)) for each in values]
        )

    def sql(self, query, *options):
        return [
            "sql",
            query.format(payments=self.payments.replace("-", "_"), owners=f"`{self.owners}`"),
            *options,
            *self.url,
        ]

    def written(self, topic):
        lines = self.json_lines("consume", topic, "--exit", "--decode", *self.url)
        return sorted(((line["key"], line["value"]) for line in lines), key=str)


@pytest.fixture
def bank(broker, registry, topic):
    return Bank(broker.address, registry.url, topic)


@pytest.mark.usefixtures("spark")
def test_topics_are_tables(bank):
    query = """WITH totals AS (SELECT account, sum(amount) AS total FROM {payments} GROUP BY account)
        SELECT account, total, value AS owner FROM totals LEFT JOIN {owners} ON _key = account ORDER BY account;"""
    assert bank.run(*bank.sql(query, "--table", bank.owners)).splitlines() == [
        "account  total  owner",
        r"a        301    Ann\x1b[0m\x9b",
        "b        20     NULL",
    ]
    query = "SELECT _offset, value, NULL AS nothing, timestamp_seconds(0) AS at FROM {owners} WHERE _offset IN (1, 3)"
    assert bank.run(*bank.sql(query, "--json")) == (
        '{"_offset":1,"value":"Ann\\u001B[0m\\u009b","nothing":null,"at":"1970-01-01T00:00:00.000Z"}\n'
    )


@pytest.mark.usefixtures("spark")
def test_a_bad_record_fails_a_query_unless_it_is_skipped(bank):
    produce(bank.address, bank.payments, [("a", b"not avro")])
    assert bank.payments in bank.failure(*bank.sql("SELECT sum(amount) FROM {payments}"))
    big = bank.sql(
        "SELECT * FROM {payments} WHERE amount > 1", "--into", f"{bank.payments}-big", "--key", "upper(account)"
    )
    assert bank.run(*big, "--skip-bad-records") == ""
    assert bank.written(f"{bank.payments}-big") == [
        ("A", {"account": "a", "amount": 300}),
        ("B", {"account": "b", "amount": 20}),
    ]


@pytest.mark.usefixtures("spark")
def test_a_mistake_is_one_line(bank, tmp_path):
    for query, options, message in [
        ("SELEC 1", (), "Syntax error at or near 'SELEC'"),
        (f"INSERT OVERWRITE DIRECTORY '{tmp_path}/out' USING csv SELECT 1", (), "not a SELECT query"),
        ("SELECT * FROM {payments}x", (), f"did you mean {bank.payments}?"),
        ("SELECT * FROM shop.orders", (), "`shop.orders`"),
        ("SELECT amuont FROM {payments}", (), "`amuont` cannot be resolved"),
        ("SELECT 1 / 0", (), "Division by zero"),
        ("SELECT 1", ("--follow",), "nothing to follow"),
        ("SELECT 1", ("--table", "nowhere"), "there is no topic nowhere"),
        ("SELECT * FROM {payments}", ("--follow", "--into", bank.payments), "its own output"),
    ]:
        assert message in bank.failure(*bank.sql(query, *options))
    assert bank.attempt(*bank.sql("SELECT 1", "--key", "x")).code == 2
    assert not (tmp_path / "out").exists()


@pytest.fixture
def start(bank, tmp_path):
    processes = []

    def start(arguments):
        command = [sys.executable, "-m", "emberlog", *arguments, "-b", bank.address]
        with (tmp_path / "out").open("w") as output:
            processes.append(subprocess.Popen(command, cwd=tmp_path, stdout=output))
        return processes[-1]

    yield start
    for process in processes:
        process.kill()
        process.wait()


@pytest.mark.slow
def test_a_query_follows_its_topic(bank, start, tmp_path):
    query = start(bank.sql("SELECT account, sum(amount) AS total FROM {payments} GROUP BY account", "-f", "--json"))

    def printed(count):
        wait_for(lambda: query.poll() is not None or (tmp_path / "out").read_text().count("\n") >= count, timeout=200)
        return [tuple(json.loads(line).values()) for line in (tmp_path / "out").read_text().splitlines()]

    assert sorted(printed(2)) == [("a", 301), ("b", 20)]
    bank.pay(("b", 2))
    assert printed(3)[2:] == [("b", 22)]
    query.send_signal(signal.SIGINT)
    assert query.wait(120) == 0
    assert [path.name for path in tmp_path.iterdir()] == ["out"]


@pytest.mark.slow
def test_a_query_into_a_topic_goes_on_where_it_stopped(bank, start):
    big = f"{bank.payments}-big"
    create_topic(bank.address, big)
    for amounts in ([300, 20], [300, 20, 7]):
        query = start(bank.sql("SELECT * FROM {payments} WHERE amount > 1", "-f", "--into", big, "--key", "account"))
        wait_for(lambda: query.poll() is not None or len(bank.written(big)) >= len(amounts), timeout=200)  # noqa: B023
        query.terminate()
        assert query.wait(120) == 0
        assert [value["amount"] for _, value in bank.written(big)] == amounts
        bank.pay(("c", 7))
