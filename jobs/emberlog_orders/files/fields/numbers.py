"""Reads quantities and prices, under a decimal mark that has been settled for the file."""

import re
import unicodedata
from decimal import Context, Decimal
from functools import lru_cache
from typing import NamedTuple

from emberlog_orders.files.cells import Cell, DecimalMark, Number, shown

# Each sign, and the currencies that it can stand for.
_SIGNS = {
    **{"US$": "USD", "CA$": "CAD", "C$": "CAD", "AU$": "AUD", "A$": "AUD", "NZ$": "NZD", "HK$": "HKD", "R$": "BRL"},
    **{"$": "USD CAD AUD NZD HKD SGD MXN ARS CLP COP TWD", "€": "EUR", "£": "GBP", "¥": "JPY CNY", "₹": "INR"},
    **{"₩": "KRW", "₽": "RUB", "₺": "TRY", "₪": "ILS", "₴": "UAH", "฿": "THB", "zł": "PLN", "Kč": "CZK", "Ft": "HUF"},
    **{"kr.": "SEK NOK DKK ISK", "kr": "SEK NOK DKK ISK", "Fr.": "CHF", "lei": "RON", "Euro": "EUR"},
}
_CODES = {"ZAR", "AED", "SAR", "IDR", "MYR", "PHP", "VND", "NGN", "BGN", *" ".join(_SIGNS.values()).split()}
CURRENCY = "|".join(map(re.escape, [*_SIGNS, *sorted(_CODES)]))

_AMOUNT = re.compile(
    rf"(?P<a>[-+(]?) *(?P<before>{CURRENCY})? *(?P<b>[-+(]?) *(?P<digits>[.,]?[0-9](?:[0-9.,' ]*[0-9])?[.,]?)"
    rf"(?P<exponent>e[+-]?[0-9]{{1,2}})? *(?P<c>[-)]?) *(?P<after>{CURRENCY})? *(?P<d>[-)]?)",
    re.IGNORECASE,
)
_SPELLINGS = {
    mark: re.compile(
        # Thousands in threes, or as in India: 12,34,567.
        rf"(?P<whole>[0-9]*|[1-9][0-9]{{0,2}}(?P<gap>[{gap}' ])(?:[0-9]{{3}}(?P=gap))*[0-9]{{3}}{india})"
        rf"(?:[{point}](?P<fraction>[0-9]*))?"
    )
    for mark, point, gap, india in (
        (DecimalMark.POINT, ".", ",", r"|[1-9][0-9]?(?:,[0-9]{2})+,[0-9]{3}"),
        (DecimalMark.COMMA, ",", ".", ""),
    )
}
_TYPOGRAPHY = str.maketrans({"\u2212": "-", "\u2013": "-", "\u2019": "'"})
_FOUR_PLACES = Decimal("0.0001")
_AS_IN_A_SPREADSHEET = Context(prec=15)


class Amount(NamedTuple):
    readings: dict[DecimalMark, Decimal]  # its value under each mark that it can be read with
    currency: str = ""


@lru_cache(maxsize=1 << 15)
def amount(cell: Cell) -> Amount:
    text = unicodedata.normalize("NFKC", str(cell)).translate(_TYPOGRAPHY).strip()
    # NFKC would also turn the footnote in 5² into a digit.
    if len(text) > 80 or any(unicodedata.category(char) == "No" for char in str(cell)):
        return Amount({})
    match = _AMOUNT.fullmatch(re.sub(r"(?<=[0-9])[.,]-(?= *\D*$)", "", text))  # 12,- is twelve, and not negative
    if not match or (match["before"] and match["after"]):
        return Amount({})
    sign = "".join(match.group("a", "b", "c", "d"))
    if sign not in ("", "+", "-", "()"):
        return Amount({})
    readings = {}
    for mark, spelling in _SPELLINGS.items():
        if (parts := spelling.fullmatch(match["digits"])) and not (parts["gap"] and match["exponent"]):
            whole = re.sub(r"\D", "", parts["whole"])
            minus = "-" if sign in ("-", "()") else ""
            readings[mark] = Decimal(f"{minus}{whole or 0}.{parts['fraction'] or 0}{match['exponent'] or ''}")
    if isinstance(cell, Number):
        return Amount(dict.fromkeys(DecimalMark, readings[DecimalMark.POINT]), cell.currency)
    return Amount(readings, match["before"] or match["after"] or "")


def currencies(sign: str) -> set[str]:
    """Returns the currency codes that a sign or a code can stand for."""
    sign = sign.strip().upper()
    return next((set(codes.split()) for known, codes in _SIGNS.items() if known.upper() == sign), {sign})


@lru_cache(maxsize=1 << 15)
def quantity(mark: DecimalMark, cell: Cell) -> int:
    number = _number("quantity", cell, mark, digits=12)
    if amount(cell).currency:
        raise ValueError(f"quantity {shown(cell)} is an amount of money")
    if number != number.to_integral_value():
        raise ValueError(f"quantity {shown(cell)} is not a whole number")
    return int(number)


@lru_cache(maxsize=1 << 15)
def price(mark: DecimalMark, cell: Cell) -> Decimal:
    number = _number("unit_price", cell, mark, digits=14)
    rounded = number.quantize(_FOUR_PLACES)
    # A float prints 2.55 as 2.5499999999999998.
    if number != rounded and (abs(number) >= 10**9 or _AS_IN_A_SPREADSHEET.create_decimal(number) != rounded):
        raise ValueError(f"unit_price {shown(cell)} has more than four decimal places")
    return rounded or abs(rounded)


def _number(field: str, cell: Cell, mark: DecimalMark, digits: int) -> Decimal:
    readings = amount(cell).readings
    if not readings:
        raise ValueError(f"{field} {shown(cell)} is not a number such as 12 or 2.55")
    if mark not in readings:
        raise ValueError(f"{field} {shown(cell)} is not a number in a file with a decimal {mark}; see --decimal")
    if abs(readings[mark]) >= 10**digits:
        raise ValueError(f"{field} {shown(cell)} has more than {digits} digits")
    return readings[mark]
