"""A connector's Spark SQL: `explode`, then `delete_when` and `where`, then `select`.

Each is a projection or a filter, so rows keep their order and stay on the executors. Rows that could not be read, and
deletes that have no values, pass by the expressions.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import reduce
from operator import and_

import pyarrow as pa
from pyspark.errors import AnalysisException, PySparkException
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import ArrayType, AtomicType, StructType

from emberlog_common.errors import DefinitionError
from emberlog_connectors.connect.batch import DELETED, ERROR, EVERY_KEY, HEADERS, KEY, NOTES, RAW, require_columns
from emberlog_connectors.formats.json_text import to_json
from emberlog_connectors.spark_internals.conversions import arrow_schema_of

MOST_FAILED_ROWS = 100  # in a batch, since it takes several queries to find each

_NOTES = (*NOTES.names, HEADERS)
_ROW, _PLACE = "_emberlog_row", "_emberlog_place"
_STATES_OF_A_ROW = ("22", "P0001")  # SQL's data exceptions, and raise_error()


@dataclass(frozen=True)
class Shaping:
    explode: str | None
    delete_when: str | None
    where: str | None
    select: list[str]
    copies_rows: bool

    def schema(self, rows: DataFrame) -> pa.Schema:
        """Returns the columns that the sink will get, or names the expression that can't be used."""
        return arrow_schema_of(self.apply(rows).drop(*_NOTES).schema)

    def apply(self, rows: DataFrame) -> DataFrame:
        if self.explode is not None:
            rows = _exploded(rows, self.explode)
        is_exempt = F.col(DELETED) | F.col(ERROR).isNotNull()
        if self.delete_when is not None:
            with _naming("delete_when"):
                is_deleted = F.when(is_exempt, F.col(DELETED)).when(F.expr(self.delete_when), True).otherwise(False)
                rows = rows.withColumn(DELETED, is_deleted)
        if self.where is not None:
            with _naming("where"):
                rows = rows.where(F.when(is_exempt, True).when(F.expr(self.where), True).otherwise(False))
        return _selected(rows, ", ".join(self.select)) if self.select else rows

    def deliver(
        self, rows: DataFrame, take: Callable[[DataFrame], None], take_table: Callable[[pa.Table], None]
    ) -> None:
        """One value that an expression fails on fails the whole batch. That is then shaped again, in halves."""
        try:
            return take(self.apply(rows))
        except PySparkException as failure:
            if not (_reason(failure) and (self.delete_when or self.where or self.select)):
                raise
        spark, parts, failed = rows.sparkSession, list[pa.Table](), 0
        pending = [rows.toArrow()]
        while pending:
            part = pending.pop()
            try:
                parts.append(self.apply(spark.createDataFrame(part, rows.schema)).toArrow())
            except PySparkException as failure:
                if not (reason := _reason(failure)):
                    raise
                if len(part) > 1:
                    pending += [part[len(part) // 2 :], part[: len(part) // 2]]
                elif (failed := failed + 1) > MOST_FAILED_ROWS or part[ERROR].null_count == 0 or not len(part):
                    raise DefinitionError(f"the Spark SQL fails on too many rows of a batch: {reason}") from None
                else:
                    pending.append(self._as_bad(part, reason))
        return take_table(pa.concat_tables(parts, promote_options="default"))

    def _as_bad(self, row: pa.Table, reason: str) -> pa.Table:
        values = row.drop_columns([name for name in _NOTES if name in row.column_names]).combine_chunks()
        raw = to_json(values.to_batches()[0].to_struct_array(), None) if self.copies_rows else pa.nulls(1)
        for name, column in ((ERROR, pa.array([reason])), (RAW, raw.cast(pa.binary()))):
            row = row.set_column(row.column_names.index(name), name, column)
        return row


def _exploded(rows: DataFrame, name: str) -> DataFrame:
    require_columns("explode", [name], rows.drop(*_NOTES).columns)
    if not isinstance(kind := rows.schema[name].dataType, ArrayType):
        raise DefinitionError(f"explode needs an array, and the type of {name} is {kind.simpleString()}")
    items = F.posexplode_outer(F.when(F.col(ERROR).isNull(), _column(name))).alias(_PLACE, _ROW)
    is_blind = F.col(DELETED) & F.col(_PLACE).isNull() & ~F.col(KEY).eqNullSafe(EVERY_KEY)
    changes = {
        name: F.col(_ROW),
        KEY: F.when(F.col(_PLACE).isNull(), F.col(KEY)).otherwise(F.concat(KEY, F.lit(":"), F.col(_PLACE))),
        ERROR: F.coalesce(ERROR, F.when(is_blind, f"it is a delete, and has no {name} to tell its rows by")),
    }
    return rows.select("*", items).withColumns(changes).drop(_PLACE, _ROW)


def _selected(rows: DataFrame, expressions: str) -> DataFrame:
    notes, fields = [name for name in rows.columns if name in _NOTES], rows.drop(*_NOTES).schema
    rows = _with_values_of_keys(rows, fields)
    is_blank = reduce(and_, (_column(name).isNull() for name in fields.names), F.col(DELETED))
    with _naming("select"):
        values = F.when(~is_blank & F.col(ERROR).isNull(), F.expr(f"struct({expressions}\n)"))
        rows = rows.select(values.alias(_ROW), *notes)
    names = list(rows.schema[_ROW].dataType.names)  # type: ignore[attr-defined]
    for at, name in enumerate(names):
        if name == f"col{at + 1}" and name not in fields.names and name not in expressions:
            raise DefinitionError(f"select's column {at + 1} needs a name: give it one with AS")
        if name.lower() in _NOTES and not all(names.count(note) == names.count(name) for note in notes):  # as by *
            raise DefinitionError(f"connectors keep the name {name} for themselves: in select, give another with AS")
        if name not in notes and [each.lower() for each in names].count(name.lower()) > 1:
            raise DefinitionError(f"select gives two columns the name {name}")
    return rows.select(*(F.col(_ROW)[name].alias(name) for name in names if name not in notes), *notes)


def _with_values_of_keys(rows: DataFrame, fields: StructType) -> DataFrame:
    """A tombstone whose key is a JSON object gets those columns, so that `select` makes the sink's key of them."""
    plain = StructType([field for field in fields if isinstance(field.dataType, AtomicType)])
    found = F.from_json(F.when(F.col(DELETED), F.col(KEY)), plain)
    return rows.withColumns({name: F.coalesce(_column(name), found[name]) for name in plain.names})


def _column(name: str) -> Column:
    return F.col(f"`{name.replace('`', '``')}`")


def _reason(failure: PySparkException) -> str | None:
    """Returns None unless the failure is over a value."""
    return _first_line(failure)[:300] if (failure.getSqlState() or "").startswith(_STATES_OF_A_ROW) else None


def _first_line(failure: Exception) -> str:
    return str(failure).strip().partition("\n")[0]


@contextmanager
def _naming(setting: str) -> Iterator[None]:
    try:
        yield
    except AnalysisException as mistake:
        if "GENERATOR" in (mistake.getCondition() or ""):
            raise DefinitionError(f"{setting} can't make several rows of one: name the array in explode") from None
        raise DefinitionError(f"{setting} can't be used: {_first_line(mistake)}") from None
