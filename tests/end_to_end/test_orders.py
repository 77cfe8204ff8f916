"""The order job from the command line."""

import csv
import json
import sys
from collections import Counter
from pathlib import Path

import pytest

from emberlog_orders.files.gathering import OrderFiles
from emberlog_orders.files.reading import Reader
from emberlog_pipelines import schemas
from tests.support.avro import unframe
from tests.support.confluent import consume
from tests.support.processes import EMBERLOG, ROOT, Family, run, stack_up
from tests.support.samples import ORDER_KINDS, order_sample
from tests.support.waiting import wait_for

HEADER = "order_id,customer_id,placed_at,sku,quantity,unit_price\n"
SPARK_SUBMIT = Path(sys.executable).with_name("spark-submit")


def verdicts(path):
    return [row[:3] for row in csv.reader(path.read_text().splitlines())]


@pytest.mark.slow
@pytest.mark.parametrize("kind", ORDER_KINDS)
def test_orders_get_the_expected_verdicts(tmp_path, kind):
    sample = order_sample(kind, tmp_path, 2000)
    options = ["--stock", sample.stock, "--out", "v.csv", "--max-offsets-per-trigger", 1500]
    with Family([*EMBERLOG, "orders", "validate", *sample.files, *options], tmp_path) as validate:
        output = validate.finish()
        assert validate.members() == []
    expected = sample.expected()
    counts = Counter(status for _, status, _ in expected)
    assert output.startswith(
        f"{len(expected):,} orders: {counts['VALIDATED']:,} validated, {counts['FAILED']:,} failed\n"
    )
    assert verdicts(tmp_path / "v.csv") == [["order_id", "status", "failed_checks"], *expected]


@pytest.mark.slow
def test_scarce_stock_is_never_oversold_nor_wasted(tmp_path):
    sample = order_sample(ORDER_KINDS[-1], tmp_path)
    options = ["--stock", sample.scarce_stock, "--out", "v.csv", "--max-offsets-per-trigger", 700]
    run([*EMBERLOG, "orders", "validate", *sample.files, *options], tmp_path)
    failed_checks = {id: checks for id, _, checks in verdicts(tmp_path / "v.csv")}
    left = Counter({sku: int(count) for sku, count in verdicts(sample.scarce_stock)[1:]})
    refused = []
    for order in OrderFiles(sample.files, Reader()):
        demand = sum((Counter({line.sku: line.quantity}) for line in order.lines), Counter())
        if failed_checks[order.order_id] == "":
            left.subtract(demand)
        elif failed_checks[order.order_id] == "inventory":
            refused.append(demand)
    assert min(left.values()) >= 0
    assert refused
    assert not any(all(left[sku] >= count for sku, count in demand.items()) for demand in refused)


@pytest.mark.slow
def test_a_data_directory_goes_on_from_its_state(tmp_path):
    (tmp_path / "stock.csv").write_text("sku,quantity\nA,2\n")
    (tmp_path / "1.csv").write_text(HEADER + "1,c,2024-01-01 10:00,A,1,1500\n2,d,2024-01-01 10:01,A,x,1\n")
    rows = [
        "1,c,2024-01-01 10:00,A,2,1",
        "3,c,2024-01-01 10:05,A,1,500",
        "4,,2024-01-01 10:06,A,1,1",
        "5,,2024-01-02,A,1,1",
    ]
    (tmp_path / "2.csv").write_text(HEADER + "\n".join(rows))
    validate = [*EMBERLOG, "orders", "validate", "--out", "v.csv", "--data-dir", "data"]
    assert "1.csv:3: quantity 'x'" in run([*validate, "1.csv", "--stock", "stock.csv"], tmp_path, code=1)
    assert verdicts(tmp_path / "v.csv")[1:] == [["1", "VALIDATED", ""], ["2", "FAILED", "unreadable"]]
    assert "order_id 1 came before with a different body" in run([*validate, "2.csv"], tmp_path)
    expected = [["1", "VALIDATED", ""], ["3", "FAILED", "fraud"], ["4", "VALIDATED", ""], ["5", "FAILED", "inventory"]]
    assert verdicts(tmp_path / "v.csv")[1:] == expected


@pytest.mark.slow
@pytest.mark.parametrize(
    ("submit", "is_killed"),
    [([*EMBERLOG, "submit"], False), ([*EMBERLOG, "submit"], True), ([SPARK_SUBMIT], False)],
    ids=["ours", "ours-sigterm", "spark"],
)
def test_the_job_runs_live_until_it_is_stopped(tmp_path, submit, is_killed):
    (tmp_path / "stock.csv").write_text("sku,quantity\nA,1\n")
    with stack_up(tmp_path) as stack:

        def load(id, *more):
            (tmp_path / "order.csv").write_text(f"{HEADER}{id},c,2024-01-01,A,1,1\n")
            run([*EMBERLOG, "orders", "load", "order.csv", *more], tmp_path, **stack)

        def statuses():
            assert job.process.poll() is None, job.output
            messages = consume(stack["EMBERLOG_BOOTSTRAP_SERVERS"], "order-status")[0]
            return [unframe(schemas.STATUS, message.value())["status"] for message in messages]

        load(1, "--stock", "stock.csv")
        with Family(
            [*submit, ROOT / "jobs/order_validation.py"], tmp_path, PYSPARK_PYTHON=sys.executable, **stack
        ) as job:
            wait_for(statuses, 200)
            load(2)
            wait_for(lambda: statuses() == ["VALIDATED", "FAILED"])
            (job.process.terminate if is_killed else job.press_ctrl_c)()
            wait_for(lambda: not job.members())
        (said,) = consume(stack["EMBERLOG_BOOTSTRAP_SERVERS"], "_emberlog.order-validation.description")
        assert json.loads(said[-1].value())["state"] == "stopped" or "submit" not in submit
        assert f"checkpoint {tmp_path}/emberlog-data/checkpoints/order-validation" in job.output
        if "submit" in submit:
            assert "Traceback" not in job.finish()


@pytest.mark.slow
@pytest.mark.parametrize("moment", ["java", "pyspark.worker"])
def test_ctrl_c_leaves_nothing_of_the_demo(tmp_path, moment):
    (tmp_path / "tmp").mkdir()
    with Family([*EMBERLOG, "demo"], tmp_path, TMPDIR=str(tmp_path / "tmp")) as demo:
        wait_for(lambda: any(moment in command and "-version" not in command for command in demo.commands()), 200)
        demo.press_ctrl_c()
        assert "Traceback" not in demo.finish(code=130)
        assert demo.members() == []
    assert list((tmp_path / "tmp").iterdir()) == []


@pytest.mark.slow
def test_a_busy_port_and_a_locked_directory_are_one_line_each(tmp_path):
    with stack_up(tmp_path) as stack:
        port = stack["EMBERLOG_BOOTSTRAP_SERVERS"].rpartition(":")[2]
        for options, cause in (
            (["--port", port, "--data-dir", "other"], "in use"),
            (["--port", 0, "--registry-port", port, "--data-dir", "other"], "in use"),
            (["--port", 0], "is locked"),
        ):
            (line,) = run([*EMBERLOG, "up", *options], tmp_path, code=1).splitlines()
            assert cause in line


def test_a_mistake_in_a_job_is_one_line(tmp_path):
    job = "from emberlog import App; App('shop').run(quiet=True)"
    assert (
        run([sys.executable, "-c", job], tmp_path, code=1)
        == "error: shop has nothing to do: call validate() or write() first\n"
    )


def test_a_missing_java_is_one_line(tmp_path):
    output = run([*EMBERLOG, "demo", "--orders", 1], tmp_path, code=1, JAVA_HOME=str(tmp_path))
    assert output.splitlines()[1:] == [output.splitlines()[-1]]
    assert "apt install openjdk" in output
