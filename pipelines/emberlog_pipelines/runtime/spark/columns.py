"""Column validators as one expression over the column `record`."""

from collections.abc import Sequence

import msgspec
from pyspark.errors import PySparkException
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import NullType, StringType, StructType

from emberlog_common.errors import DefinitionError
from emberlog_connectors.spark_internals.jvm import null_if_it_raises
from emberlog_pipelines.api.validators import ColumnValidator
from emberlog_pipelines.stages.messages import ColumnAnswer

_DECODER = msgspec.json.Decoder(list[ColumnAnswer])


def reasons_column(records: DataFrame, validators: Sequence[ColumnValidator]) -> Column:
    """Returns a column of JSON with each validator's reason and detail. It is empty for a row that is no record."""
    if not validators:
        return F.lit("")
    reasons = F.array(*(null_if_it_raises(records.sparkSession, _reason(records, each)) for each in validators))
    return F.when(F.col("record").isNotNull(), F.to_json(reasons)).otherwise("")


def parse_reasons(text: str) -> list[ColumnAnswer] | None:
    return _DECODER.decode(text) if text else None


def _reason(records: DataFrame, validator: ColumnValidator) -> Column:
    owner = type(validator).__name__
    try:
        answer = validator.check(F.col("record"))
        kind = records.select(answer).schema[0].dataType if isinstance(answer, Column) else None
    except PySparkException as mistake:
        raise DefinitionError(f"{owner}.check is not valid: {str(mistake).splitlines()[0]}") from mistake
    if isinstance(kind, StructType) and kind.names == ["reason", "detail"]:
        return F.array(answer["reason"].cast("string"), answer["detail"].cast("string"))
    if isinstance(kind, StringType | NullType):
        return F.array(answer.cast("string"), F.lit(None).cast("string"))
    raise DefinitionError(f"{owner}.check must return a text column: the reason to fail, or null to pass")
