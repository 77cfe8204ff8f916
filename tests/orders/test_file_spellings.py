"""Other languages' months and errors, and formulas that were never calculated."""

import io
import zipfile

import openpyxl
import pytest
import xlsxwriter

from emberlog_orders.files.fields import survey, times
from tests.support.order_files import file, read_orders

NAMES = ["order_id", "customer_id", "placed_at", "sku", "quantity", "unit_price", "amount"]


@pytest.fixture(autouse=True)
def _a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("3. März 2011 14:30", "2011-03-03 14:30"),
        ("03-Mrz-11", "2011-03-03 00:00"),
        ("1er août 2011 14h30", "2011-08-01 14:30"),
        ("05-juil.-11", "2011-07-05 00:00"),
        ("5 juin 2011", "2011-06-05 00:00"),
        ("9 de septiembre de 2011", "2011-09-09 00:00"),
        ("2011-OKT-09", "2011-10-09 00:00"),
        ("9 dic 2011", "2011-12-09 00:00"),
    ],
)
def test_a_month_may_be_named_in_another_language(text, expected):
    assert f"{times.moment(None, times.EXCEL_DAY_ZERO, text):%Y-%m-%d %H:%M}" == expected


def test_no_abbreviation_is_guessed():
    meanings = {}
    for name, number in times._MONTH_NAMES:
        for size in (3, 4, None):
            meanings.setdefault(name[:size], set()).add(number)
    assert {name for name, numbers in meanings.items() if numbers != {times._MONTH_NUMBERS.get(name)}} == {"jui"}
    with pytest.raises(ValueError, match="is not a time"):
        times.moment(None, times.EXCEL_DAY_ZERO, "5 jui 2011")


@pytest.mark.parametrize("error", ["#N/A", "#DIV/0!", "#WERT!", "#¡VALOR!", "#¿NOMBRE?", "#N/D", "#NOM?", "Err:502"])
def test_a_spreadsheet_s_error_is_no_customer(error):
    with pytest.raises(ValueError, match="spreadsheet error"):
        survey.customer(error)


@pytest.mark.parametrize("id", ["#1001", "#ABC", "#A-1"])
def test_an_id_may_start_with_a_hash(id):
    assert survey.customer(id) == id


def _rows(customer="c", price=2):
    return [NAMES, ["o1", customer, "2024-01-01", "A", 1, price, "=E2*F2"], ["o2", "c", "2024-01-01", "A", 1, 2]]


def _without_results(rows):
    book, content = openpyxl.Workbook(), io.BytesIO()
    for row in rows:
        book.active.append(row)
    book.save(content)
    return content.getvalue()


def _with_zeros(rows):
    content = io.BytesIO()
    with xlsxwriter.Workbook(content, {"in_memory": True}) as book:
        sheet = book.add_worksheet()
        for line, row in enumerate(rows):
            sheet.write_row(line, 0, row)
    return content.getvalue()


@pytest.mark.parametrize("written", [_without_results, _with_zeros])
@pytest.mark.parametrize(("field", "cells"), [("customer_id", {"customer": "=B3"}), ("unit_price", {"price": "=F3"})])
def test_an_uncalculated_formula_is_unreadable_only_where_it_is_read(written, field, cells):
    read = read_orders([file(written(_rows(**cells)))])
    (problem,) = read.problems
    assert f":2: {field} " in problem
    assert "a formula with no saved result" in problem
    assert [order.order_id for order in read.orders] == ["o2"]


def test_a_calculated_zero_or_empty_text_is_a_result():
    saved = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(_with_zeros(_rows('=""', "=1-1")))) as old, zipfile.ZipFile(saved, "w") as new:
        for name in old.namelist():
            part = old.read(name).replace(b' fullCalcOnLoad="1"', b"")
            new.writestr(name, part.replace(b'><f>""</f><v>0</v>', b' t="str"><f>""</f><v></v>'))
    read = read_orders([file(saved.getvalue())])
    assert read.problems == []
    assert (read.orders[0].customer_id, read.orders[0].lines[0].unit_price) == (None, 0)
