"""The options that `validate` and `load` share."""

from pathlib import Path
from typing import Annotated

import typer

from emberlog_orders.files.hints import DateOrder, DecimalMark, Hints

Files = Annotated[
    list[Path] | None, typer.Argument(metavar="FILE...", help="Orders: CSV, .xlsx or JSON Lines, plain or gzipped.")
]
Stock = Annotated[Path | None, typer.Option("--stock", metavar="FILE", help="A count on hand, as sku,quantity.")]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Print the orders and stock as read, and do nothing else.")]
Json = Annotated[bool, typer.Option("--json", help="With --dry-run: print an object a line.")]
Columns = Annotated[
    list[str] | None, typer.Option("--map", metavar="FIELD=COLUMN", help="The column that holds a field. Repeatable.")
]
Dates = Annotated[
    DateOrder | None, typer.Option("--date-order", case_sensitive=False, help="How to read a date like 03/04/11.")
]
Decimals = Annotated[
    DecimalMark | None, typer.Option("--decimal", help="The decimal mark, for a file that leaves 1,234 in doubt.")
]
Encoding = Annotated[
    str | None, typer.Option("--encoding", metavar="NAME", help="The encoding of files that are not Unicode.")
]
Sheets = Annotated[
    list[str] | None, typer.Option("--sheet", metavar="NAME", help="A sheet to read, where several fit. Repeatable.")
]


def hints(
    columns: list[str] | None,
    date_order: DateOrder | None,
    decimal: DecimalMark | None,
    encoding: str | None,
    sheets: list[str] | None,
) -> Hints:
    from emberlog_orders.files.columns import parse_mapping

    try:
        mapping = parse_mapping(columns or ())
    except ValueError as mistake:
        raise typer.BadParameter(str(mistake), param_hint="--map") from None
    try:
        b"sku,".decode("utf-8" if encoding is None else encoding, "ignore")
    except (LookupError, ValueError):
        advice = f"{encoding!r} is not an encoding such as utf-8, windows-1251 or shift_jis"
        raise typer.BadParameter(advice, param_hint="--encoding") from None
    return Hints(mapping, date_order, decimal, encoding, sheets or ())
