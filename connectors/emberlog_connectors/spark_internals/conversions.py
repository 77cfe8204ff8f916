"""Types between Spark and Arrow, and code into bytes.

The public API converts a type only along with a DataFrame's rows, and a worker has no session to make one.
"""

import pyarrow as pa
from pyspark import cloudpickle
from pyspark.sql.pandas import types
from pyspark.sql.types import ArrayType, DataType, StructType

# It pickles a script's own classes by value. PySpark's copy of cloudpickle is the only one that every worker has.
CodePickler = cloudpickle.Pickler


def arrow_schema_of(schema: StructType) -> pa.Schema:
    return types.to_arrow_schema(schema, timezone="UTC")


def spark_schema_of(schema: pa.Schema) -> StructType:
    return types.from_arrow_schema(schema, prefer_timestamp_ntz=True)


def nullable_spark_type_of(kind: pa.DataType) -> DataType:
    """Every field inside is nullable too. Only a container has `toNullable`, hence the array around it."""
    return ArrayType(types.from_arrow_type(kind, prefer_timestamp_ntz=True)).toNullable().elementType
