"""Finds fields among a file's column names."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from emberlog import EmberlogError
from emberlog.toolkit import plain_name
from emberlog_orders.files.fields.numbers import CURRENCY

_CLOCK_NAMES = "order_time invoice_time time time_of_day uhrzeit heure hora tijd"
# Earlier names win, so a file with both `order_id` and `id` is read by the first.
_NAMES = {
    "order_id": """order_id order_no order_number order_num order_nr order_ref order_reference invoice_no invoice_number
        invoice_id invoice_num invoice_nr invoice order bestellnummer bestell_nr auftragsnummer rechnungsnummer
        commande numero_de_commande pedido ordernummer transaction_id id""",
    "customer_id": """customer_id customer_no customer_number customer_nr customer_code cust_id cust_no customer
        client_id client_no user_id buyer_id kundennummer kunden_nr kunde client cliente klantnummer""",
    "placed_at": f"""placed_at invoice_date order_date ordered_at created_at order_datetime order_timestamp date_placed
        date_ordered purchase_date timestamp datetime date bestelldatum rechnungsdatum datum fecha {_CLOCK_NAMES}""",
    "time_of_day": _CLOCK_NAMES,
    "sku": """sku stock_code product_sku item_sku lineitem_sku sku_code sku_id product_code product_id product_no
        item_code item_id item_no item_number part_no part_number article_no article_number artikelnummer artikel_nr
        product item article artikel articulo""",
    "quantity": """quantity qty quantity_ordered qty_ordered order_quantity order_qty lineitem_quantity on_hand
        quantity_on_hand qty_on_hand stock_on_hand units count menge anzahl quantite cantidad aantal""",
    "unit_price": """unit_price price_each price_per_unit lineitem_price price einzelpreis stuckpreis preis
        prix_unitaire prix precio_unitario precio prijs""",
    "currency": "currency currency_code wahrung devise moneda",
    "warehouse": "warehouse warehouse_id warehouse_code warehouse_name lager entrepot almacen magazijn",
    "country": "country land pays pais",
    "email": "email customer_email email_address",
    "lines": "lines items order_lines line_items",
}
USUAL_NAMES = {field: names.split() for field, names in _NAMES.items()}
# Only units that leave the value as it is: a price in cents is not a price.
_UNIT = re.compile(rf"(?i:[\s_(\[]+(?:in )?(?:({CURRENCY})|pcs|pieces|units|each|utc)[)\]]?\s*$)")


class Kind(NamedTuple):
    """The fields of one kind of file, orders or stock."""

    required: tuple[str, ...]
    optional: tuple[str, ...]
    prefix: str = ""  # what its fields' names begin with in --map
    more_names: tuple[tuple[str, str], ...] = ()  # pairs of a field and a column name that only this kind accepts


ORDERS = Kind(
    ("order_id", "placed_at", "sku", "quantity", "unit_price"),
    ("customer_id", "warehouse", "country", "email", "currency", "time_of_day"),
)
STOCK = Kind(
    ("sku", "quantity"),
    ("warehouse",),
    "stock.",
    tuple(("quantity", name) for name in ("stock", "in_stock", "stock_level", "stock_quantity", "bestand")),
)


class ColumnError(EmberlogError):
    """A header lacks a column, or has it twice. `found` counts the required fields that do have a column."""

    found = 0


def parse_mapping(pairs: Iterable[str]) -> dict[str, str]:
    """Reads `--map FIELD=COLUMN` options."""
    mapping = {}
    for pair in pairs:
        given, _, column = pair.partition("=")
        prefix = STOCK.prefix if given.startswith(STOCK.prefix) else ""
        fields, name = (
            (*STOCK.required, *STOCK.optional) if prefix else USUAL_NAMES,
            plain_name(given.removeprefix(prefix)),
        )
        matches = [field for field in fields if name == plain_name(field)]
        matches += [field for field in fields if name in map(plain_name, USUAL_NAMES[field])]
        if not matches or not column.strip():
            known = f"{', '.join(USUAL_NAMES)}, stock.sku, stock.quantity, stock.warehouse"
            raise ValueError(f"expected FIELD=COLUMN, not {pair!r}; the fields are {known}")
        mapping[prefix + matches[0]] = column
    return mapping


def find_columns(header: Sequence[str], kind: Kind, mapping: Mapping[str, str]) -> dict[str, int]:
    """Returns each field's position in the header. Case, accents, spaces and punctuation don't matter."""
    exact, unitless = [plain_name(name) for name in header], [plain_name(_UNIT.sub("", name[:200])) for name in header]
    taken = {
        plain_name(column) for field, column in mapping.items() if field.startswith(STOCK.prefix) == (kind is STOCK)
    }
    positions, complaints = {}, []
    for field in (*kind.required, *kind.optional):
        option = kind.prefix + field
        usual = [*USUAL_NAMES[field], *(name for of, name in kind.more_names if of == field)]
        names = [mapping[option]] if option in mapping else [name for name in usual if plain_name(name) not in taken]
        name, among = next(
            ((n, among) for n in names for among in (exact, unitless) if plain_name(n) in among), ("", [])
        )
        if name:
            positions[field] = among.index(plain_name(name))
            if among.count(plain_name(name)) > 1:
                hint = f"rename one, or choose with --map {option}=COLUMN"
                complaints.append(f"two columns are named {name}, so {field} is ambiguous; {hint}")
        elif option in mapping or field in kind.required:
            wanted = f"{mapping[option]!r} for {field}" if option in mapping else f"for {field}"
            found = ", ".join(repr(name[:40]) for name in header[:20])
            complaints.append(f"no column {wanted} among {found}; name it with --map {option}=COLUMN")
    if complaints:
        error = ColumnError(complaints[0])
        error.found = len(positions.keys() & kind.required)
        raise error
    if positions.get("time_of_day", -1) == positions.get("placed_at"):
        del positions["time_of_day"]
    return positions


def currency_in(name: str) -> str:
    unit = _UNIT.search(name[:200])
    return (unit[1] or "") if unit else ""
