"""Reads times, under an order of day, month and year that has been settled for the file.

A general date parser won't do, because it guesses that order anew for each value.
"""

import re
import unicodedata
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta, timezone
from functools import lru_cache

from emberlog_orders.files.cells import Cell, DateOrder, shown

EXCEL_DAY_ZERO = datetime(1899, 12, 30, tzinfo=UTC)

# `fromisoformat` takes any character after the date, and so reads 1701011200000 (milliseconds) as the year 1701.
_ISO = re.compile(r"(?:\d{4}-\d\d-\d\d|\d{8})(?:$|[Tt_\s][\d:.,]+(?:Z|[+-][\d:]+)?$)")
_SERIAL = re.compile(r"[2-7][0-9]{4}(?:[.,][0-9]+)?")  # 1954 to 2119
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? )?"
_YEAR, _DAY, _MONTH = r"(?P<y>\d{4}|\d\d)", r"(?P<d>\d\d?)(?:st|nd|rd|th|er)?", r"(?P<m>[^\W\d_]{3,10})\.?"
_REST = r"(?:(?:,? at |,? - |,? |t|_)(?P<clock>.+))?"
_NUMERIC = re.compile(rf"{_WEEKDAY}(?P<day>\d\d?(?P<gap>[/.-]) ?\d\d?(?P=gap) ?(?:\d{{4}}|\d\d)){_REST}")
_PLAIN = [
    re.compile(_WEEKDAY + day + _REST)
    for day in (
        r"(?P<y>\d{4})[/.-](?P<m>\d\d?|[^\W\d_]{3,10})[/.-](?P<d>\d\d?)",
        rf"{_DAY}\.?(?: de |[ /-])?{_MONTH},?(?: de |[ /-])?{_YEAR}",
        rf"{_MONTH}[ /-]{_DAY}(?:, ?|[ /-]){_YEAR}",
    )
]
_CLOCK = re.compile(
    r"(?P<h>\d\d?)(?:[:.h](?P<m>\d\d)(?:[:.](?P<s>\d\d)(?:[.,](?P<f>\d{1,9}))?)?|(?= ?[ap]))"
    r"(?: ?(?P<half>[ap])\.?m\.?)? ?(?:z|utc|gmt)? ?(?:(?P<sign>[+-])(?P<zh>\d\d?)(?::?(?P<zm>[0-5]\d))?)?"
)

# Only languages whose abbreviations never mean two months between them.
_LANGUAGES = (
    "january february march april may june july august september october november december",
    "januar/jänner februar märz/maerz/mrz april mai juni juli august september oktober november dezember",
    "janvier février mars avril mai juin juillet août septembre octobre novembre décembre",
    "enero febrero marzo abril mayo junio julio agosto septiembre octubre noviembre diciembre",
    "gennaio febbraio marzo aprile maggio giugno luglio agosto settembre ottobre novembre dicembre",
    "januari februari maart/mrt april mei juni juli augustus september oktober november december",
    "janeiro fevereiro março abril maio junho julho agosto setembro outubro novembro dezembro",
)


def _unaccented(name: str) -> str:
    return "".join(char for char in unicodedata.normalize("NFD", name) if not unicodedata.combining(char))


_MONTH_NAMES = [
    (_unaccented(name), number)
    for language in _LANGUAGES
    for number, names in enumerate(language.split(), 1)
    for name in names.split("/")
]
_MONTH_NUMBERS = {name[:size]: number for name, number in _MONTH_NAMES for size in (3, 4, None)}
del _MONTH_NUMBERS["jui"]  # juin or juillet


def moment(order: DateOrder | None, day_zero: datetime, cell: Cell) -> datetime | None:
    """Returns the cell's time in UTC, or None for an empty cell. `day_zero` is where serial dates count from."""
    if isinstance(cell, datetime):
        return cell.replace(tzinfo=UTC)
    if not (text := str(cell).strip()):
        return None
    with suppress(ValueError, OverflowError, KeyError):
        if _ISO.match(text):
            with suppress(ValueError):
                parsed = datetime.fromisoformat(text)
                return parsed.astimezone(UTC) if parsed.tzinfo else parsed.replace(tzinfo=UTC)
        if _SERIAL.fullmatch(text):
            return day_zero + timedelta(seconds=round(float(text.replace(",", ".")) * 86400))
        if found := _written(_tidy(text), order):
            return found.astimezone(UTC)
    if order and (day := numeric_day(cell)) and readings(day) and order not in readings(day):
        raise ValueError(f"placed_at {shown(cell)} is not a date in a file whose order is {order}; see --date-order")
    raise ValueError(f"placed_at {shown(cell)} is not a time such as 2024-03-01 14:30:00")


def numeric_day(cell: Cell) -> str | None:
    """Returns the date part of a time, such as 03/04/2011, if its meaning depends on the date order."""
    if not isinstance(cell, str) or (cell[4:5] == "-" and cell[:4].isdigit()):
        return None
    match = _NUMERIC.fullmatch(_tidy(cell))
    return match["day"] if match else None


@lru_cache(maxsize=1 << 14)
def readings(day: str) -> dict[DateOrder, date]:
    """Returns the date that `day` means under each order that it can be read in."""
    found, parts = {}, re.findall(r"\d+", day)
    for order in DateOrder:
        named = dict(zip(order, parts, strict=True))
        if len(named["y"]) > 1 and len(named["d"]) <= 2:
            with suppress(ValueError):
                found[order] = date(_year(named["y"]), int(named["m"]), int(named["d"]))
    return found


def with_clock(day: Cell, clock: Cell) -> Cell:
    """Joins a column of dates and one of times."""
    if isinstance(day, datetime):
        text = day.isoformat(" ").removesuffix(" 00:00:00")
    elif _SERIAL.fullmatch(text := str(day).strip()) and text.isdigit():
        text = (EXCEL_DAY_ZERO + timedelta(int(text))).date().isoformat()
    text, hour = re.sub(r"[ T]0?0:00(:00)?$", "", text), str(clock).strip()
    if not hour or ":" in text:
        return day
    if re.fullmatch(r"0([.,][0-9]+)?", hour):  # a fraction of a day
        hour = str(timedelta(seconds=round(float(hour.replace(",", ".")) * 86400)))
    return clock if re.search(r"\d[/-]\w+[/-]\d|\d\.\d+\.\d{4}", hour) else f"{text} {hour}"


def _tidy(text: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", text[:100]).lower().split())


def _written(text: str, order: DateOrder | None) -> datetime | None:
    if match := _NUMERIC.fullmatch(text):
        return datetime.combine(readings(match["day"])[order or DateOrder.DMY], _clock(match["clock"]))
    for spelling in _PLAIN:
        if match := spelling.fullmatch(text):
            month = int(match["m"]) if match["m"].isdigit() else _MONTH_NUMBERS[_unaccented(match["m"])]
            return datetime.combine(date(_year(match["y"]), month, int(match["d"])), _clock(match["clock"]))
    return None


@lru_cache(maxsize=1 << 14)
def _clock(text: str | None) -> time:
    if text is None:
        return time(tzinfo=UTC)
    match = _CLOCK.fullmatch(text)
    if not match or (match["half"] and int(match["h"]) > 12):
        raise ValueError(text)
    hour = int(match["h"]) % 12 + (12 if match["half"] == "p" else 0) if match["half"] else int(match["h"])
    offset = timedelta(hours=int(match["zh"] or 0), minutes=int(match["zm"] or 0))
    zone = timezone(-offset if match["sign"] == "-" else offset)
    return time(hour, int(match["m"] or 0), int(match["s"] or 0), int((match["f"] or "").ljust(6, "0")[:6]), zone)


def _year(digits: str) -> int:
    """Two digits mean 1969 to 2068, as in POSIX."""
    year = int(digits)
    return year if len(digits) > 2 else year + (1900 if year >= 69 else 2000)
