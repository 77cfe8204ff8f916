"""From PostgreSQL, through a topic and a validator, to a Delta table and a SQL table, with each process killed.

Each process is killed once, and once more for every three of EMBERLOG_KILL_ROUNDS beyond the first three.
"""

import os
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from functools import partial
from tempfile import TemporaryDirectory

import psutil
import psycopg
import pytest
from deltalake.exceptions import TableNotFoundError

from emberlog_common.kafka.connection import Connection
from emberlog_registry.client import NotFoundError, RegistryClient
from emberlog_registry.server import RegistryThread
from tests.faults import capture_job
from tests.faults.killing import ROUNDS, kill_a_worker
from tests.support.broker_process import BrokerProcess
from tests.support.confluent import consume
from tests.support.connect import delta_rows
from tests.support.processes import EMBERLOG, QUICK_JVM, Family
from tests.support.servers import postgres
from tests.support.waiting import wait_for

SEED = int(os.environ.get("EMBERLOG_FAULT_SEED", "1"))
VICTIMS = ["capture", "validator", "delta", "table", "worker", "broker", "postgres"]
VALID = 'type = "topic", topic = "valid", format = "debezium"'
IDS = 300


def transact(url, enough):
    """Two of these run at once, so their transactions overlap."""
    rng = random.Random(f"{SEED} {threading.current_thread().name}")
    statements = {
        "INSERT INTO accounts VALUES (%(id)s, %(zone)s, %(amount)s, %(note)s) ON CONFLICT DO NOTHING": 30,
        "UPDATE accounts SET balance = %(amount)s, at = DEFAULT WHERE id = %(id)s": 30,
        "UPDATE accounts SET zone = %(zone)s, note = %(note)s, at = DEFAULT WHERE id = %(id)s": 10,
        "UPDATE accounts SET balance = balance - 1 WHERE id BETWEEN %(id)s AND %(id)s + 20": 3,
        "UPDATE accounts SET id = %(other)s WHERE id = %(id)s": 10,
        "DELETE FROM accounts WHERE id = %(id)s": 10,
        "TRUNCATE accounts": 0.05,
    }
    while not enough.is_set():
        with suppress(psycopg.OperationalError), psycopg.connect(url, autocommit=True) as session:
            while not enough.wait(0.1):
                with suppress(psycopg.IntegrityError), session.transaction(force_rollback=rng.random() < 0.1):
                    for statement in rng.choices(list(statements), list(statements.values()), k=rng.randint(1, 6)):
                        values = {"id": rng.randrange(IDS), "other": rng.randrange(IDS), "zone": rng.choice("abc")}
                        values["amount"] = rng.randrange(-300, 1000) / 100
                        values["note"] = rng.choice([None, "", "short", rng.randbytes(3000).hex()])
                        session.execute(statement, values)
        time.sleep(0.1)


def execute(url, statement):
    with psycopg.connect(url, autocommit=True) as session:
        result = session.execute(statement)
        return result.fetchall() if result.description else None


def write_connectors(folder, url):
    ends = {
        "capture": (
            f'type = "capture", url = "{url}", table = "accounts", max_rows = 50',
            'type = "topic", topic = "changes"',
        ),
        "delta": (VALID, 'type = "delta", path = "lake", key = "id", partition_by = "zone"'),
        "table": (VALID, f'type = "table", url = "{url}", table = "copy", key = "id", add_columns = true'),
    }
    for name, (source, sink) in ends.items():
        (folder / f"{name}.toml").write_text(
            f"max_restarts = 100\npoll_seconds = 2\nsource = {{ {source} }}\nsink = {{ {sink} }}"
        )


def crash(url):
    """When one of its processes is killed, the server ends every session, and recovers from its log."""
    with closing(psycopg.connect(url)) as session:
        psutil.Process(session.info.backend_pid).kill()


@pytest.mark.slow
@pytest.mark.timeout(300 + 60 * ROUNDS)
def test_both_tables_end_equal_to_the_source_s_valid_rows(tmp_path):
    rng = random.Random(SEED)
    with ExitStack() as stack:
        url = stack.enter_context(postgres()).replace("+psycopg", "")
        broker = stack.enter_context(BrokerProcess(tmp_path))
        registry = stack.enter_context(RegistryThread(Connection(broker.address)))
        scratch = stack.enter_context(TemporaryDirectory())  # short, because Spark puts Unix sockets in it
        variables = {"EMBERLOG_BOOTSTRAP_SERVERS": broker.address, "EMBERLOG_REGISTRY_URL": registry.url}
        variables |= {"TMPDIR": scratch, "JDK_JAVA_OPTIONS": QUICK_JVM, "EMBERLOG_BUCKETS": "2"}
        write_connectors(tmp_path, url)
        running, sql = {}, partial(execute, url)

        def start(name):
            arguments = ["submit", capture_job.__file__] if name == "validator" else ["connect", f"{name}.toml"]
            running[name] = stack.enter_context(Family([*EMBERLOG, *arguments], tmp_path, **variables))

        def eventually(condition):
            def holds():
                time.sleep(0.3)
                for each in running.values():
                    assert each.process.poll() is None, each.output[-5000:]
                with suppress(psycopg.Error, TableNotFoundError, NotFoundError):
                    return condition()

            return wait_for(holds, 200)

        def copies():
            return [tuple(row.values()) for row in delta_rows(tmp_path / "lake")], sql("SELECT * FROM copy ORDER BY id")

        def wait_for_a_new_change_in_both():
            ((now,),) = eventually(lambda: sql("SELECT clock_timestamp()"))
            eventually(lambda: all(any(row[-1] > now for row in rows) for rows in copies()))

        sql(
            "CREATE TABLE accounts (id INT PRIMARY KEY, zone TEXT, balance NUMERIC(9, 2), note TEXT,"
            " at TIMESTAMPTZ DEFAULT clock_timestamp());"
            f"INSERT INTO accounts SELECT n, 'a', n % 7 - 2 FROM generate_series(0, {IDS}, 2) n"
        )
        enough, threads = threading.Event(), stack.enter_context(ThreadPoolExecutor(2))
        stack.callback(enough.set)
        writers = [threads.submit(transact, url, enough) for _ in range(2)]
        subjects = RegistryClient(Connection(broker.address, registry.url))
        for name, subject in (("capture", "changes-value"), ("validator", "valid-value")):
            start(name)
            eventually(lambda subject=subject: subjects.latest(subject))
        start("delta")
        start("table")
        for _ in range(ROUNDS // 3):
            wait_for_a_new_change_in_both()
            for victim in sorted(rng.sample(VICTIMS, len(VICTIMS)), key=lambda name: name != "worker"):
                time.sleep(rng.uniform(0, 1))
                if victim == "worker":
                    wait_for(lambda: kill_a_worker(running["delta"], rng))
                elif victim == "broker":
                    broker.kill()
                    broker.start()
                elif victim == "postgres":
                    crash(url)
                else:
                    running[victim].kill()
                    start(victim)
        enough.set()
        for writer in writers:
            writer.result()
        change = "ALTER TABLE accounts ADD added INT; UPDATE accounts SET added = id WHERE id % 2 = 0"
        eventually(lambda: sql(change) is None)  # the server may still be recovering
        sql(f"INSERT INTO accounts VALUES ({IDS + 1}, 'z', -1), ({IDS + 2}, 'z', 1)")
        eventually(lambda: all(rows and rows[-1][0] == IDS + 2 for rows in copies()))

        valid = sql("SELECT * FROM accounts WHERE balance >= 0 ORDER BY id")
        assert copies() == (valid, valid)
        assert consume(broker.address, "changes-dead-letters") == [[]]
        assert not [path for name in ("delta", "table") for path in tmp_path.glob(f"**/{name}/dead-letters/*")]
