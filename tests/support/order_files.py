"""Order and stock files for tests, and the result of reading them as plain lists."""

import io
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

import xlsxwriter

from emberlog_orders.files.cells import Hints
from emberlog_orders.files.gathering import OrderFiles, StockFile
from emberlog_orders.files.reading import Reader

HEADER = "order_id,customer_id,placed_at,sku,quantity,unit_price\n"


class Read(NamedTuple):
    orders: list
    problems: list
    unreadable: dict
    notes: list


def file(content, name="orders.csv"):
    Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
    return Path(name)


def read_orders(paths, columns=None, **hints):
    reader = Reader(Hints(columns or {}, **hints))
    files = OrderFiles(paths, reader)
    return Read(list(files), list(files.problems()), dict(files.unreadable()), reader.notes)


def read_stock(path, columns=None, **hints):
    return {count.sku: count.quantity for count in StockFile(path, Reader(Hints(columns or {}, **hints)))}


def workbook(sheets, **options):
    """Written by another library than the one that reads it. A cell may be a pair of value and number format."""
    content = io.BytesIO()
    with xlsxwriter.Workbook(content, {"in_memory": True, "strings_to_formulas": False, **options}) as book:
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name)
            for line, row in enumerate(rows):
                for column, cell in enumerate(row):
                    usual = "m/d/yy h:mm" if isinstance(cell, datetime) else None
                    value, style = cell if isinstance(cell, tuple) else (cell, usual)
                    sheet.write(line, column, value, style and book.add_format({"num_format": style}))
    return content.getvalue()
