"""Column validators as one expression over the column `record`."""

from collections.abc import Sequence
from functools import reduce
from operator import or_

from pyspark.errors import PySparkException
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import NullType, StringType, StructType

from emberlog_common.errors import DefinitionError
from emberlog_connectors.spark_internals.jvm import null_if_it_raises
from emberlog_pipelines.api.validators import ColumnValidator
from emberlog_pipelines.api.verdicts import MAX_TEXT_LENGTH


def parcels_and_objections(rows: DataFrame, validators: Sequence[ColumnValidator]) -> DataFrame:
    """Keeps the parcels, and turns each record into an `Objection`. Most have none, and need not leave the JVM."""
    answers = F.array(*(null_if_it_raises(rows.sparkSession, _reason(rows, each)) for each in validators))
    answered = rows.withColumn("answers", F.when(F.col("record").isNotNull(), answers))
    each_answer = (answered["answers"][index] for index in range(len(validators)))
    objects = F.col("answers").isNotNull() & reduce(or_, (one.isNull() | one[0].isNotNull() for one in each_answer))
    objection = F.to_json(F.struct("topic", "partition", "offset", "answers")).cast("binary")
    # Spark would push a filter below the validators' expressions, and compute them several times.
    kept = F.when(F.col("parcel").isNotNull(), F.array("parcel")).when(objects, F.array(objection))
    return answered.select("bucket", F.explode(kept).alias("parcel"))


def _reason(records: DataFrame, validator: ColumnValidator) -> Column:
    owner = type(validator).__name__
    try:
        answer = validator.check(F.col("record"))
        kind = records.select(answer).schema[0].dataType if isinstance(answer, Column) else None
    except PySparkException as mistake:
        raise DefinitionError(f"{owner}.check is not valid: {str(mistake).splitlines()[0]}") from mistake
    if isinstance(kind, StructType) and kind.names == ["reason", "detail"]:
        return F.array(_text(answer["reason"]), _text(answer["detail"]))
    if isinstance(kind, StringType | NullType):
        return F.array(_text(answer), F.lit(None).cast("string"))
    raise DefinitionError(f"{owner}.check must return a text column: the reason to fail, or null to pass")


def _text(answer: Column) -> Column:
    """An answer may quote a value of any size, and it is cut to this length in any case."""
    return F.substring(answer.cast("string"), 1, MAX_TEXT_LENGTH)
