"""Settles how a file writes its numbers and dates from all of its rows, or says which option would."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from typing import Generic, NamedTuple, TypeVar

from emberlog import EmberlogError
from emberlog_orders.files.cells import Cell, DateOrder, DecimalMark, FileTable, shown
from emberlog_orders.files.fields import numbers, times

Choice = TypeVar("Choice", DateOrder, DecimalMark)


class Sighting(NamedTuple):
    """A value and where it was seen, for a message to quote."""

    line: int
    field: str
    cell: Cell

    def __str__(self) -> str:
        return f"{self.field} {shown(self.cell)}"


class Votes(Generic[Choice]):
    """Tallies which choices each value can be read under, and between which of them its meaning differs."""

    def __init__(self) -> None:
        self.counts: Counter[frozenset[Choice]] = Counter()
        self.first: dict[frozenset[Choice], Sighting] = {}
        self.doubts: dict[frozenset[Choice], Sighting] = {}

    def add(self, readings: Mapping[Choice, object], count: int, sighting: Sighting) -> None:
        if choices := frozenset(readings):
            self.counts[choices] += count
            self.first.setdefault(choices, sighting)
            for a in choices:
                for b in choices:
                    if readings[a] != readings[b]:
                        self.doubts.setdefault(frozenset((a, b)), sighting)

    def fitting(self, choices: Iterable[Choice]) -> list[Choice]:
        """Returns the choices under which every value can be read."""
        return [choice for choice in choices if all(choice in each for each in self.counts)]

    def doubt(self, among: Sequence[Choice]) -> Sighting | None:
        return next((sighting for pair, sighting in self.doubts.items() if pair <= set(among)), None)

    def majority(self, choices: Sequence[Choice], table: FileTable, advice: str) -> Choice:
        """Returns the choice that fits most values of a file that contradicts itself.

        The other rows become unreadable. That is safe only if no value can be read both ways, so otherwise it raises.
        """
        support = {choice: sum(n for each, n in self.counts.items() if choice in each) for choice in choices}
        best, second = sorted(choices, key=lambda choice: -support[choice])[:2]
        if support[best] > support[second] and not self.doubt((best, second)):
            return best
        odd_kind, odd = next(item for item in self.first.items() if best not in item[0])
        usual = next(sighting for each, sighting in self.first.items() if best in each and not odd_kind <= each)
        raise EmberlogError(
            f"{table.name}:{odd.line}: {odd} is not written like {usual} on line {usual.line}; {advice}"
        )


def distinct(column: Sequence[Cell], lines: Sequence[int]) -> Iterable[tuple[Cell, int, int]]:
    """Yields each value with its count and its first line, in file order."""
    first = dict(zip(reversed(column), reversed(lines), strict=True))
    return ((cell, count, first[cell]) for cell, count in Counter(column).items())


class NumberEvidence:
    def __init__(self) -> None:
        self.currencies: dict[str, Sighting] = {}
        self._votes: Votes[DecimalMark] = Votes()
        self._doubtful_marks: set[tuple[str, str]] = set()
        self._bare_quantities = False

    def add(self, field: str, column: Sequence[Cell], lines: Sequence[int]) -> None:
        for cell, count, line in distinct(column, lines):
            readings, currency = numbers.amount(cell)
            if currency and field == "unit_price":
                self.currencies.setdefault(currency, Sighting(line, field, cell))
            if len(set(readings.values())) == 2:
                self._doubtful_marks.add((field, "," if "," in str(cell) else "."))
            elif len(readings) != 1:
                self._bare_quantities |= field == "quantity" and bool(readings)
                continue
            self._votes.add(readings, count, Sighting(line, field, cell))

    def settle(self, table: FileTable, given: DecimalMark | None) -> DecimalMark:
        fitting = self._votes.fitting(DecimalMark)
        if len(fitting) == 1:
            if given and given != fitting[0]:  # one option serves all the files
                (proof,) = (sighting for each, sighting in self._votes.first.items() if len(each) == 1)
                table.notes.append(
                    f"read with a decimal {fitting[0]} despite --decimal, as line {proof.line} has {proof}"
                )
            return fitting[0]
        if given:
            return given
        advice = "give the file's decimal mark with --decimal point or --decimal comma"
        if not fitting:
            return self._votes.majority(list(DecimalMark), table, advice)
        # Next to a quantity of 5, one of 2.000 looks like thousands even among commas.
        usual = {("unit_price", ".")} if self._bare_quantities else {("unit_price", "."), ("quantity", ".")}
        if (doubt := self._votes.doubt(fitting)) and not (table.favours_point and self._doubtful_marks <= usual):
            low, high = sorted(f"{value.normalize():f}" for value in numbers.amount(doubt.cell).readings.values())
            raise EmberlogError(f"{table.name}:{doubt.line}: {doubt} can be {low} or {high}; {advice}")
        return DecimalMark.POINT


class DateEvidence:
    def __init__(self) -> None:
        self._votes: Votes[DateOrder] = Votes()
        self._years: dict[DateOrder, set[int]] = {order: set() for order in DateOrder}
        self._only_dots = True
        self._stored_days: set[int] = set()  # the days in a workbook's date cells that differ from their month

    def add(self, column: Sequence[Cell], lines: Sequence[int]) -> None:
        days: Counter[str] = Counter()
        first = {}
        for cell, count, line in distinct(column, lines):
            if isinstance(cell, datetime) and cell.day != cell.month:
                self._stored_days.add(cell.day)
            elif day := times.numeric_day(cell):
                days[day] += count
                if day not in first:
                    first[day] = Sighting(line, "placed_at", cell)
        for day, count in days.items():
            self._votes.add(times.readings(day), count, first[day])
            self._only_dots &= "." in day
            for order, reading in times.readings(day).items():
                self._years[order].add(reading.year)

    def settle(self, table: FileTable, given: DateOrder | None) -> DateOrder | None:
        if given or not self._votes.counts:
            return given
        orders = [order for order in DateOrder if order != DateOrder.YMD or self._year_may_lead()]
        fitting = self._votes.fitting(orders)
        advice = "give the order of day, month and year with " + " or ".join(
            f"--date-order {order}" for order in fitting or orders
        )
        if not fitting:
            return self._votes.majority(orders, table, advice)
        if doubt := self._votes.doubt(fitting):
            if self._only_dots and DateOrder.DMY in fitting:
                table.notes.append(f"dates such as {shown(doubt.cell)} are read day first; if not, see --date-order")
                return DateOrder.DMY
            readings = times.readings(times.numeric_day(doubt.cell) or "")
            meanings = " or ".join(dict.fromkeys(str(readings[order]) for order in fitting))
            raise EmberlogError(f"{table.name}:{doubt.line}: {doubt} can be {meanings}; {advice}")
        if self._stored_days and max(self._stored_days) <= 12 and not self._votes.doubt((DateOrder.DMY, DateOrder.MDY)):
            text = next(iter(self._votes.first.values()))
            raise EmberlogError(
                f"{table.name}:{text.line}: {text} is text and only days up to the 12th are dates, so the spreadsheet "
                f"has probably swapped their days and months; use the original file, or if they are right, {advice}"
            )
        return fitting[0]

    def _year_may_lead(self) -> bool:
        """10/12/01 may be year first, but not if that scatters over many years what would otherwise be in fewer."""
        leading, trailing = self._years[DateOrder.YMD], self._years[DateOrder.DMY] | self._years[DateOrder.MDY]
        return bool(leading) and (max(leading) - min(leading) <= 1 or len(leading) <= len(trailing) or not trailing)
