"""`emberlog demo` and `emberlog orders`. The command line finds them through an entry point."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, NoReturn

import typer

from emberlog_orders.files.cells import DateOrder, DecimalMark, Hints
from emberlog_orders.serving import serve

if TYPE_CHECKING:
    from emberlog_orders.files.gathering import OrderFiles, StockFile

_BATCH_SIZE = 10_000

orders = typer.Typer(no_args_is_help=True, rich_markup_mode=None, help="The reference application: shop orders.")

# The options that `validate` and `load` share.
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

_ORDERS = 5000


def add_commands(app: typer.Typer) -> None:
    app.command()(demo)
    app.add_typer(orders, name="orders")


@orders.command()
def validate(
    files: Files = None,
    out: Annotated[Path | None, typer.Option(metavar="FILE", help="Where the verdicts go, as CSV.")] = None,
    stock: Stock = None,
    data_dir: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Keep the state here, and go on from it.")
    ] = None,
    settings: Annotated[Path | None, typer.Option(metavar="FILE", help="Limits and times, as TOML.")] = None,
    max_offsets_per_trigger: Annotated[int, typer.Option(min=1, help="The most orders in a batch.")] = _BATCH_SIZE,
    dry_run: DryRun = False,
    as_json: Json = False,
    columns: Columns = None,
    date_order: Dates = None,
    decimal: Decimals = None,
    encoding: Encoding = None,
    sheets: Sheets = None,
) -> None:
    """Validate order files on an embedded stack."""
    hints = _hints(columns, date_order, decimal, encoding, sheets)
    if dry_run or as_json:
        _show(files, stock, hints, dry_run, as_json)
    if not files:
        raise typer.BadParameter("give at least one order file", param_hint="FILE")
    if out is None:
        raise typer.BadParameter("it is needed, except with --dry-run", param_hint="--out")
    if stock is None and not (data_dir and data_dir.is_dir()):
        raise typer.BadParameter("it is needed unless --data-dir has the stock of an earlier run", param_hint="--stock")

    from emberlog_orders import console
    from emberlog_orders.files import verdicts
    from emberlog_orders.model import Decision, Finding
    from emberlog_orders.settings import read_settings

    verdicts.check_writable(out, filter(None, [*files, stock, settings]))
    limits = read_settings(settings)
    counts, read, bad_rows = _read(files, stock, hints)
    if read or data_dir:
        from emberlog_orders.embedded import decide

        decisions = decide(read, counts, limits, data_dir, max_offsets_per_trigger)
    else:
        decisions = verdicts.Decisions()
    decisions.add((id, Decision("FAILED", (Finding("unreadable", "bad_row", why),))) for id, why in read.unreadable())
    verdicts.write_verdicts(out, decisions.items())
    console.print_summary(decisions.values())
    raise typer.Exit(int(bad_rows > 0 or any(decision.status == "ERROR" for decision in decisions.values())))


@orders.command()
def load(
    files: Files = None,
    stock: Stock = None,
    bootstrap_servers: Annotated[
        str | None, typer.Option("--bootstrap-servers", "-b", help="The broker. [default: that of `emberlog up`]")
    ] = None,
    registry_url: Annotated[str | None, typer.Option(help="The registry. [default: that of `emberlog up`]")] = None,
    dry_run: DryRun = False,
    as_json: Json = False,
    columns: Columns = None,
    date_order: Dates = None,
    decimal: Decimals = None,
    encoding: Encoding = None,
    sheets: Sheets = None,
) -> None:
    """Write stock, then orders, to a running stack."""
    hints = _hints(columns, date_order, decimal, encoding, sheets)
    if dry_run or as_json:
        _show(files, stock, hints, dry_run, as_json)
    counts, read, bad_rows = _read(files, stock, hints)

    from emberlog import App
    from emberlog_orders import console, publishing
    from emberlog_orders.application import NAME, validate_orders
    from emberlog_orders.settings import Settings

    app = validate_orders(App(NAME, bootstrap_servers=bootstrap_servers, registry_url=registry_url), Settings())
    app.prepare()
    publishing.publish_stock(app, counts)
    with console.progress_bar() as progress:
        publishing.publish_orders(app, progress.track(read, len(read), description="Writing orders"))
    unreadable = sum(1 for _ in read.unreadable())
    left_out = f"; {unreadable:,} unreadable orders were left out" if unreadable else ""
    print(f"Wrote {len(counts):,} stock counts and {len(read):,} orders to {app.bootstrap_servers}{left_out}")
    raise typer.Exit(int(bad_rows > 0))


orders.command()(serve)


def _hints(
    columns: list[str] | None,
    date_order: DateOrder | None,
    decimal: DecimalMark | None,
    encoding: str | None,
    sheets: list[str] | None,
) -> Hints:
    from emberlog_orders.files.tables.columns import parse_mapping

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


def _read(
    files: list[Path] | None, stock: Path | None, hints: Hints, explain: bool = False
) -> tuple["StockFile", "OrderFiles", int]:
    """Reports what there is to say about the files, and counts the rows that can't be read."""
    if not files and not stock:
        raise typer.BadParameter("give order files, --stock, or both")

    from emberlog_orders import console
    from emberlog_orders.files.gathering import OrderFiles, StockFile
    from emberlog_orders.files.reading import Reader

    reader = Reader(hints)
    counts, read = StockFile(stock, reader), OrderFiles(files or (), reader)
    reader.check_sheets()
    console.warn([*reader.layouts, *reader.notes] if explain else reader.notes)
    return counts, read, console.warn(read.problems())


def _show(files: list[Path] | None, stock: Path | None, hints: Hints, dry_run: bool, as_json: bool) -> NoReturn:
    if not dry_run:
        raise typer.BadParameter("it goes with --dry-run", param_hint="--json")

    from emberlog_orders import console

    counts, read, bad_rows = _read(files, stock, hints, explain=True)
    sys.stdout.buffer.writelines(
        console.json_listing(counts, read) if as_json else map(str.encode, console.text_listing(counts, read))
    )
    sys.stdout.buffer.flush()
    raise typer.Exit(int(bad_rows > 0))


def demo(
    count: Annotated[
        int | None, typer.Option("--orders", min=1, help=f"How many orders to make up. [default: {_ORDERS}]")
    ] = None,
    seed: Annotated[int, typer.Option(help="The same seed gives the same orders.")] = 1,
    serve: Annotated[bool, typer.Option("--serve", help="Keep orders flowing, and show them in the console.")] = False,
    port: Annotated[
        int | None, typer.Option(min=0, max=65535, help="The console's port. [default: 8080, or a free one]")
    ] = None,
) -> None:
    """Validate made-up orders on an embedded stack, and print a summary."""
    if serve and count is not None:
        raise typer.BadParameter("with --serve, orders flow until you stop it", param_hint="--orders")
    if port is not None and not serve:
        raise typer.BadParameter("there is a console only with --serve", param_hint="--port")
    if serve:
        from emberlog_orders.embedded import run_live_demo

        return run_live_demo(seed, port)

    from emberlog_orders import console, embedded, generator
    from emberlog_orders.settings import Settings

    count = count or _ORDERS
    console.warn([f"Sending {count:,} made-up orders through a broker, a schema registry and Spark."])
    decisions = embedded.decide(*generator.generate(count, seed), Settings(), None, _BATCH_SIZE)
    return console.print_summary(decisions.values())
