"""The oracle that other tests trust, against verdicts that were worked out without it."""

import pytest

from tests.support.order_oracle import expected_verdicts, rows_of
from tests.support.samples import ORDER_KINDS, RETAIL, order_sample

CASES = [
    ("ann,10:00,A,1,1000", ""),
    ("ann,11:00,A,1,1000", "fraud"),
    ("ann,11:01,LAST,1,5", "fraud"),  # a failed order stays in the total, and holds nothing
    ("ann,12:02,A,1,1999.9999", ""),
    (",12:03,A,1,1500", ""),
    (",12:04,A,1,1500", ""),
    ("bob,12:05, LAST ,1,0", ""),
    ("bob,12:06,LAST,1,1", "inventory"),
    ("bob,12:07,a,1,1", "inventory"),
    ("bob,12:08,UNKNOWN,0,1", "details"),
    ("bob,12:09,A,1,-5000", "details"),
    ("bob,12:10,,1,1998", "details+fraud+inventory"),
]


def test_each_rule(tmp_path):
    rows = [f"{id:02},{row.replace(',', ',2024-01-01 ', 1)}" for id, (row, _) in enumerate(CASES)]
    header = "InvoiceNo,CustomerID,InvoiceDate,StockCode,Quantity,UnitPrice"
    (tmp_path / "orders.csv").write_text("\n".join([header, *reversed(rows)]))
    (tmp_path / "stock.csv").write_text("sku,quantity\nA,100\nLAST,1\n")
    verdicts = expected_verdicts([tmp_path / "orders.csv"], tmp_path / "stock.csv")
    assert [checks for *_, checks in verdicts] == [checks for _, checks in CASES]


@pytest.mark.parametrize("kind", ORDER_KINDS)
def test_a_sample_has_every_verdict_and_the_retail_one_has_those_of_its_file(kind, tmp_path):
    verdicts = order_sample(kind, tmp_path).expected()
    assert {checks for *_, checks in verdicts} >= {"", "details", "fraud", "inventory"}
    if kind == "retail":
        assert verdicts == [list(row.values()) for row in rows_of(RETAIL / "expected.csv")]
