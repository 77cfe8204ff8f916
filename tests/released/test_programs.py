"""Programs that were written for a release run unedited: the tutorial, the order validators and the payment screen."""

import hashlib
import importlib
import json
import re
import shutil
import sys
from pathlib import Path

import pytest

from emberlog import App
from emberlog.testing import Harness
from tests.support.commands import Commands
from tests.support.order_oracle import expected_verdicts, orders_in, rows_of
from tests.support.processes import EMBERLOG, QUICK_JVM, run, stack_up
from tests.support.samples import order_sample

RELEASE = Path(__file__).with_name("0.1.0")
DIGESTS = {
    "0.1.0": "093e73a9837db3ba9b22855b595292754adcde5b8dce9f5b7eef1e68a5c246d8",
    "0.2.0": "6d87ef7dc35071ce6fb3e9d7f63285b35b2664920879cefa5963500f99ba0f2a",
}

CHECK_PAYMENTS = """
import json
from emberlog.testing import Harness
from job import app

print(json.dumps([each.reasons for each in Harness(app).check_all(map(json.loads, open("payments.jsonl")))]))
"""

ORDER_JOB = """
from emberlog import PASS, App, Validator, fail
from emberlog_orders.application import NAME, validate_orders
from emberlog_orders.settings import Settings

class Released(Validator):
    '''Fails every order if a worker has the installed package in place of the released one.'''

    def check(self, order):
        import emberlog_orders
        return PASS if "released.zip" in emberlog_orders.__file__ else fail("installed")

validate_orders(App(NAME), Settings(), Released()).run(once=True)
"""


@pytest.fixture
def tutorial(tmp_path):
    return shutil.copytree(RELEASE / "tutorial", tmp_path / "tutorial")


@pytest.fixture
def released_orders(monkeypatch):
    """Imports a module of the release's `emberlog_orders`, which hides the installed package until the test ends."""

    def loaded():
        return {name: each for name, each in sys.modules.items() if name.partition(".")[0] == "emberlog_orders"}

    monkeypatch.syspath_prepend(RELEASE / "orders")
    for name in loaded():
        monkeypatch.delitem(sys.modules, name)
    yield lambda name: importlib.import_module(f"emberlog_orders.{name}")
    files = [Path(sys.modules.pop(name).__file__) for name in loaded()]
    assert all(file.is_relative_to(RELEASE) for file in files)


@pytest.mark.parametrize("release", DIGESTS)
def test_the_released_files_are_unedited(release):
    paths = RELEASE.with_name(release).rglob("[!.]*")
    files = sorted(path for path in paths if path.is_file() and "__pycache__" not in path.parts)
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in files)).hexdigest()
    assert digest == DIGESTS[release], "mend Emberlog instead"


def test_the_payment_screens_own_tests_pass(tmp_path):
    screen = shutil.copytree(RELEASE.with_name("0.2.0") / "card_payments", tmp_path / "screen")
    assert "9 passed" in run([sys.executable, "-m", "pytest"], screen)


def test_the_tutorials_own_tests_pass(tutorial):
    assert "2 passed" in run([sys.executable, "-m", "pytest"], tutorial)


def test_the_tutorials_payments_get_their_verdicts(tutorial):
    reasons = json.loads(run([sys.executable, "-c", CHECK_PAYMENTS], tutorial))
    assert reasons == [{}, {"amount": "bad_amount"}, {}, {}, {"velocity": "too_many_payments"}]


def test_the_order_validators_give_the_right_verdicts(released_orders, spark, tmp_path):
    sample = order_sample("generated", tmp_path, 1000)
    app = released_orders("application").validate_orders(App("orders"), released_orders("settings").Settings())
    harness = Harness(app, spark=spark)
    for row in rows_of(sample.scarce_stock):
        count = {"event_id": row["sku"], "kind": "COUNT", "sku": row["sku"], "quantity": int(row["quantity"])}
        harness.send("warehouse-inventory", count)
    orders = orders_in(sample.files)
    outcomes = harness.check_all(
        {
            "order_id": order.id,
            "customer_id": order.customer or None,
            "placed_at": order.placed_at,
            "lines": [dict(zip(("sku", "quantity", "unit_price"), line, strict=True)) for line in order.lines],
        }
        for order in orders
    )
    found = [[order.id, one.status, "+".join(sorted(one.reasons))] for order, one in zip(orders, outcomes, strict=True)]
    assert found == expected_verdicts(sample.files, sample.scarce_stock)
    assert {checks for *_, checks in found} >= {"", "details", "fraud", "inventory"}


@pytest.mark.slow
def test_the_tutorial_runs_as_its_readme_says(tutorial):
    _, commands = re.findall(r"(?:^    .+\n)+", (tutorial / "README.md").read_text(), re.MULTILINE)
    with stack_up(tutorial) as stack:
        output = run(["sh", "-ec", f'PATH="{Path(sys.executable).parent}:$PATH"\n{commands}'], tutorial, **stack)
    statuses = sorted(re.findall(r'"id": "(p\d)", "status": "(\w+)"', output))
    assert statuses == [(f"p{number}", "FAILED" if number in (2, 5) else "VALIDATED") for number in range(1, 6)]


@pytest.mark.slow
def test_the_order_validators_run_on_spark(tmp_path):
    sample = order_sample("generated", tmp_path, 1000)
    (tmp_path / "job.py").write_text(ORDER_JOB)
    package = shutil.make_archive(tmp_path / "released", "zip", RELEASE / "orders")
    with stack_up(tmp_path) as stack:
        run([*EMBERLOG, "orders", "load", *sample.files, "--stock", sample.stock], tmp_path, **stack)
        run(
            [*EMBERLOG, "submit", "--driver-java-options", QUICK_JVM, "--py-files", package, "job.py"],
            tmp_path,
            **stack,
        )
        consume = ["consume", "order-status", "-e", "--decode", "--registry-url", stack["EMBERLOG_REGISTRY_URL"]]
        statuses = [each["value"] for each in Commands(stack["EMBERLOG_BOOTSTRAP_SERVERS"]).json_lines(*consume)]
    found = [[s["id"], s["status"], "+".join(sorted(one["check"] for one in s["failed_checks"]))] for s in statuses]
    assert sorted(found) == sample.expected()
