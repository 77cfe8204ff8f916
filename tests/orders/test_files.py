import csv
import gzip
import json
import re
import subprocess
import sys
import tracemalloc
from datetime import UTC, datetime
from decimal import Decimal
from pathlib import Path

import pytest

from emberlog import EmberlogError
from emberlog_orders.files import reading
from emberlog_orders.files.gathering import OrderFiles
from emberlog_orders.files.tables import opening
from emberlog_orders.files.tables.columns import parse_mapping
from emberlog_orders.files.verdicts import Decisions, write_verdicts
from emberlog_orders.model import Decision, Finding, Line, Order
from emberlog_orders.settings import Settings, read_settings
from tests.manual.pages import PATHS
from tests.support.commands import Commands
from tests.support.order_files import HEADER, file, read_orders, read_stock

ROWS = "2,17850.0,2024-01-01 10:00:00,A,1,2.55\n1,,2024-01-01T10:00:00+01:00,B,2.0,0\n2,9,2024-02-02,A,3,1\n"
ORDERS = [
    Order("1", None, datetime(2024, 1, 1, 9, tzinfo=UTC), lines=[Line("B", 2, Decimal(0))]),
    Order("2", "17850", datetime(2024, 1, 1, 10, tzinfo=UTC), lines=[Line("A", 1, Decimal("2.55")), Line("A", 3, 1)]),
]


@pytest.fixture(autouse=True)
def _in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    "content",
    [
        HEADER + ROWS,
        "InvoiceNo, Customer ID ,INVOICE_DATE,StockCode,Qty,UnitPrice\n" + ROWS,
        gzip.compress((HEADER + ROWS).encode()),
        "\ufeff" + (HEADER + ROWS).replace("\n", "\r\n"),
        (HEADER + ROWS).replace("\n", "\r"),
        (HEADER + ROWS).replace(",", "\t").encode("utf-16"),
        *(("\ufeff" + HEADER + ROWS).encode(name) for name in ("utf-16-be", "utf-32-le", "utf-32-be")),
        *(
            (top + HEADER + ROWS).encode(name)
            for top in ("", "Счёт\r\n", "一月订单\r\n", "上海\r\n")
            for name in ("utf-16-le", "utf-16-be")
        ),
        "\n" + (HEADER + "\n,,,,,\n" + ROWS).replace(",", ";"),
        (HEADER.replace("\n", ",note\n") + ROWS.replace("\n", ',"caf\xe9,\nau lait"\n')).encode("cp1252"),
    ],
)
def test_a_file_reads_the_same_however_it_was_saved(content):
    read = read_orders([file(content)], {})
    assert (read.orders, read.problems) == (ORDERS, [])


def test_json_lines():
    lines = [{"sku": "A", "quantity": 1, "unit_price": 2.55}, {"SKU": "A", "qty": "3", "price": "1"}]
    good = {"order_id": 2, "customer_id": 17850.0, "placed_at": "2024-01-01T10:00:00Z", "lines": lines}
    others = [good | {"order_id": "empty", "lines": []}, good | {"order_id": "bad", "lines": [{"sku": "A"}]}, [1]]
    read = read_orders([file("\n".join([*map(json.dumps, [good, *others]), "{oops"]), "orders.jsonl")], {})
    assert read.orders == [ORDERS[1], Order("empty", "17850", ORDERS[1].placed_at)]
    assert list(read.unreadable) == ["bad"]
    assert [problem.split(": ")[0] for problem in read.problems] == [f"orders.jsonl:{line}" for line in (3, 4, 5)]


def test_ties_keep_file_order_and_a_file_given_twice_counts_once():
    rows = HEADER + "".join(f"{id},c,2024-01-01,A,1,1\n" for id in "badb")
    read = read_orders([file(rows), file(rows), file(gzip.compress(rows.encode()), "copy.gz")], {})
    assert [(order.order_id, len(order.lines)) for order in read.orders] == [("b", 2), ("a", 1), ("d", 1)]


def test_a_file_without_customers_is_remarked_on():
    assert read_orders([file(HEADER + ROWS)], {}).notes == []
    (remark,) = read_orders([file(HEADER.replace("customer_id", "who") + ROWS)], {}).notes
    assert "--map customer_id=COLUMN" in remark


def test_columns_can_be_named():
    mapping = parse_mapping(["order_id=Bestellung", "sku=Artikel Nr"])
    assert (
        read_orders(
            [file(HEADER.replace("order_id", "Bestellung").replace("sku", "Artikel Nr") + ROWS)], mapping
        ).orders
        == ORDERS
    )


@pytest.mark.parametrize(
    ("row", "problem"),
    [
        ("2,c,2024-01-01,A,many,1", "quantity 'many' is not a number"),
        ("2,c,2024-01-01,A,1.5,1", "not a whole number"),
        ("2,c,2024-01-01,A,,1", "quantity '' is not a number"),
        ("2,c,2024-01-01,A,1,NaN", "unit_price 'NaN' is not a number"),
        ("2,c,2024-01-01,A,1,0.00001", "more than four decimal places"),
        ("2,c,2024-01-01,A,1,1e14", "more than 14 digits"),
        ("2,c,2024-13-01,A,1,1", "is not a time"),
        ("2,c,2024-01-01,A,1,2,55", "has 7 fields and the header 6"),
        ("2,c", "has 2 fields"),
        (f"2,c,2024-01-01,{'A' * 1001},1,1", "sku is longer than 1000"),
    ],
)
def test_a_bad_row_is_reported_and_spoils_only_its_order(row, problem):
    read = read_orders([file(HEADER + ROWS + row)], {})
    assert (read.orders, list(read.unreadable)) == (ORDERS[:1], ["2"])
    (reported,) = read.problems
    assert reported.startswith("orders.csv:5: ")
    assert problem in reported


def test_an_order_too_large_for_a_record_is_unreadable():
    read = read_orders([file(HEADER + f"big,c,2024-01-01,{'A' * 1000},1,1\n" * 1000 + ROWS)], {})
    assert (read.orders, len(read.problems), list(read.unreadable)) == (ORDERS, 1, ["big"])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "orders.csv: the file is empty"),
        (HEADER.replace("sku", "thing") + ROWS, "orders.csv: no column for sku among .*--map sku=COLUMN"),
        (HEADER.replace("customer_id", "SKU") + ROWS, "two columns are named sku"),
        (HEADER + '1,"c,2024-01-01,A,1,1\n' + ROWS, "orders.csv:2: the quoting is broken"),
        (gzip.compress(ROWS.encode())[:-9], "the gzip file is damaged"),
        (gzip.compress(b"x" * (9 << 20), 1), "a line is longer than 8 MB"),
        (b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1", r"an \.xls workbook.*save it as \.xlsx"),
        ("<html><table><tr><td>1", "this is HTML or XML"),
        ('[\n  {"order_id": 1}\n]', "this is a JSON array"),
        ((HEADER + ROWS).encode("utf-16")[:-1], "the text is damaged"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "bytes",
)
def test_a_file_that_cannot_be_read_is_refused_in_one_line(content, message):
    with pytest.raises(EmberlogError, match=message):
        read_orders([file(content)], {})


def test_stock_rows_add_up_and_a_bad_one_refuses_the_file():
    assert read_stock(file("SKU,Quantity\nA,1\n A ,2\nb,0\n")) == {"A": 3, "b": 0}
    with pytest.raises(EmberlogError, match=r"stock\.csv:3: a count needs"):
        read_stock(file("sku,quantity\nA,1\nB,-1\n", "stock.csv"))


def test_the_verdict_file_is_sorted_as_text_and_holds_no_formula():
    failed = Decision("FAILED", (Finding("inventory", "unknown_sku", "no X"), Finding("fraud", "session_limit")))
    decisions = Decisions()
    decisions.add({"9": Decision("VALIDATED"), "10": failed, "=1+1": failed, "-5": failed}.items())
    write_verdicts(Path("out.csv"), decisions.items())
    rows = list(csv.reader(Path("out.csv").read_text().splitlines()))
    assert [row[0] for row in rows] == ["order_id", "-5", "10", "9", "'=1+1"]
    assert rows[2] == ["10", "FAILED", "fraud+inventory", "fraud: session_limit; inventory: unknown_sku (no X)"]


@pytest.mark.parametrize(
    ("arguments", "code", "message"),
    [
        (["--stock", "none.csv", "--out", "out.csv"], 1, "none.csv: No such file"),
        (["--stock", "stock.csv", "--out", "orders.csv"], 1, "would overwrite it"),
        (["--stock", "stock.csv", "--out", "none/out.csv"], 1, "does not exist"),
        (["--stock", "stock.csv", "--out", "out.csv", "--map", "colour=x"], 2, "expected FIELD=COLUMN"),
        (["--out", "out.csv"], 2, "--stock"),
        (["--stock", "stock.csv"], 2, "--out"),
        (["--json"], 2, "it goes with --dry-run"),
        (["--dry-run", "--encoding", "hex"], 2, "'hex' is not an encoding"),
        (["--dry-run", "--sheet", "May"], 1, "no file has a sheet of that name"),
    ],
)
def test_a_wrong_call_is_refused_before_anything_starts(arguments, code, message):
    file("sku,quantity\n", "stock.csv")
    outcome = Commands("unused:1").attempt("orders", "validate", file(HEADER + ROWS), *arguments)
    assert outcome.code == code
    assert message in outcome.error


def test_the_commented_settings_are_the_defaults():
    assert read_settings(Path(__file__).parents[2] / "conf/orders.toml") == Settings()
    with pytest.raises(EmberlogError, match="unknown field `fraud_limt`"):
        read_settings(file("fraud_limt = 5", "mine.toml"))


@pytest.mark.parametrize("time", ["1701011200000", "2024-03-01+01:00"])
def test_what_only_looks_like_a_date_and_a_time_is_refused(time):
    (problem,) = read_orders([file(f"{HEADER}1,c,{time},A,1,1")], {}).problems
    assert f"'{time}' is not a time" in problem


def test_a_point_that_may_part_thousands_is_refused():
    assert read_stock(file("sku,quantity\nA,2.000")) == {"A": 2}
    with pytest.raises(EmberlogError, match=r"csv:2: quantity '2\.000' can be 2 or 2000; .* --decimal comma"):
        read_stock(file("sku;quantity\nA;2.000"))


def test_a_stock_file_has_its_own_names_in_map():
    with pytest.raises(EmberlogError, match=r"no column for sku among .*--map stock\.sku=COLUMN"):
        read_stock(file("thing,quantity\nA,1"), {"sku": "thing"})
    assert read_stock(file("thing,quantity\nA,1"), parse_mapping(["stock.sku=thing"])) == {"A": 1}


def test_a_named_field_of_json_is_found_in_any_case():
    order = {"order_id": "1", "Buyer ID": "c", "placed_at": "2024-01-01", "lines": []}
    assert read_orders([file(json.dumps(order))], {"customer_id": "buyer_id"}).orders[0].customer_id == "c"


@pytest.mark.parametrize(
    "text", ["=1+1", " =1", "\t=1", "@A1", "-1+1", "+A1", "a;=1", "a\t=1", "a\r=1", 'a;"=1', "\uff1d1"]
)
@pytest.mark.parametrize("separator", ",;\t")
def test_no_cell_is_a_formula_whichever_separator_the_spreadsheet_expects(text, separator):
    write_verdicts(Path("out.csv"), [(text, Decision("FAILED", (Finding("inventory", "unknown_sku", text),)))])
    with Path("out.csv").open(newline="") as written:
        cells = [cell.strip() for row in csv.reader(written, delimiter=separator) for cell in row]
    assert [cell for cell in cells if cell.startswith(tuple("=+-@\uff1d"))] == []


@pytest.mark.parametrize("command", ["validate", "load"])
def test_a_dry_run_prints_what_was_read_and_writes_nothing(command):
    arguments = ["orders", command, file(HEADER + ROWS + "3,\x1b,never,A,1,1"), "--dry-run"]
    outcome = Commands("unused:1").attempt(*arguments, "--stock", file("sku,qty\nA\x1b,7", "stock.csv"))
    assert outcome.data.decode().splitlines() == [
        "stock A\\x1b  quantity 7  warehouse main",
        "order 1  2024-01-01 09:00:00 UTC  guest  warehouse main",
        "  sku B  quantity 2  price 0.00",
        "order 2  2024-01-01 10:00:00 UTC  customer 17850  warehouse main",
        "  sku A  quantity 1  price 2.55",
        "  sku A  quantity 3  price 1.00",
        "order 3  unreadable",
    ]
    assert outcome.code == 1
    assert "quantity from 'qty'" in outcome.error
    assert "orders.csv:5: placed_at 'never' is not a time" in outcome.error
    assert sorted(path.name for path in Path().iterdir()) == ["orders.csv", "stock.csv"]


def test_the_example_in_the_docs():
    page = PATHS["orders"].read_text()
    content, command, printed = re.search(
        r"```csv\n(.*?)```\s+```console\n\$ emberlog (.*?)\n(.*?)```", page, re.S
    ).groups()
    file(content)
    assert Commands("unused:1").run(*command.split()) == printed


def test_the_json_of_a_dry_run_is_an_order_file():
    printed = Commands("unused:1").run("orders", "validate", file(HEADER + ROWS), "--dry-run", "--json")
    assert read_orders([file(printed, "again.jsonl")]).orders == ORDERS


def test_a_dry_run_reads_a_pipe_and_loads_no_spark():
    script = (
        "from emberlog.cli.main import main; import atexit, sys; atexit.register(lambda: print(*sys.modules)); main()"
    )
    command = [sys.executable, "-c", script, "orders", "validate", "/dev/stdin", "--dry-run"]
    printed = subprocess.run(command, input=gzip.compress((HEADER + ROWS).encode()), capture_output=True, check=True)
    assert printed.stdout.startswith(b"order 1  ")
    assert b"pyspark" not in printed.stdout.split()


def test_unreadable_orders_alone_need_no_stack():
    arguments = [file(HEADER + "=1,c,never,A,1,1"), "--stock", file("sku,qty\n", "stock.csv"), "--out", "out.csv"]
    assert Commands("unused:1").attempt("orders", "validate", *arguments).code == 1
    assert Path("out.csv").read_text().splitlines()[1].startswith("'=1,FAILED,unreadable,")


def test_only_expected_orders_are_recorded_and_the_last_decision_counts():
    decisions = Decisions()
    decisions.expect(["a", "b"])
    decisions.record([("a", Decision("ERROR")), ("earlier", Decision("FAILED")), ("a", Decision("VALIDATED"))])
    assert (list(decisions.items()), decisions.undecided()) == ([("a", Decision("VALIDATED"))], (1, "b"))


def test_memory_does_not_grow_with_the_rows_however_they_are_scattered(monkeypatch):
    monkeypatch.setattr(reading, "_BATCH_ROWS", 100)

    def peak(count):
        path = file(HEADER + "".join(f"{n % (count // 2)},c,2024-01-01,S{n},1,1\n" for n in range(count)))
        tracemalloc.start()
        try:
            assert sum(len(order.lines) == 2 for order in OrderFiles([path], reading.Reader())) == count // 2
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    monkeypatch.setattr(opening, "_CHUNK_BYTES", 4096)
    assert peak(6000) < peak(600) + 200_000
