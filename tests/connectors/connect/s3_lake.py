"""Writes to S3 in a process of its own, whose workers inherit the AWS variables."""

from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from obstore.store import S3Store

import emberlog
from emberlog import Connector, DeltaSink, EmberlogError, FolderSource, ParquetSink
from tests.connectors.connect.test_on_spark import lose_last_commit
from tests.support.connect import delta_rows
from tests.support.processes import QUICK_JVM

for sink in (DeltaSink("s3://missing/t"), ParquetSink("s3://missing/t")):
    with pytest.raises(EmberlogError, match="s3://missing/t: "), sink.open(pa.schema({"id": pa.int64()})):
        pass

spark = emberlog.session("lake", conf={"spark.driver.defaultJavaOptions": QUICK_JVM}, log="spark.log")
sinks = {
    "files": ParquetSink("s3://emberlog/lake/files"),
    "history": DeltaSink("s3://emberlog/lake/history", partition_by="zone"),
    "latest": DeltaSink("s3a://emberlog/lake/latest/", key="id"),
}
for number, text in enumerate(["1,a b\n2,c\n", "2,d\n"]):
    Path(f"{number}.csv").write_text(f"id,zone\n{text}")
    for name, sink in sinks.items():
        if number:
            lose_last_commit(Path(name))
        source = FolderSource(".", format="csv", glob="*.csv", schema="id int, zone string")
        Connector(name, source, sink, checkpoint=name).run(once=True, spark=spark)

rows = [{"id": 1, "zone": "a b"}, {"id": 2, "zone": "c"}, {"id": 2, "zone": "d"}]
store = S3Store.from_url("s3://emberlog/lake/files")
files = [pq.read_table(pa.BufferReader(bytes(store.get(each["path"]).bytes()))) for each in store.list().collect()]
assert pa.concat_tables(files).to_pylist() == rows
assert sorted(delta_rows("s3://emberlog/lake/history"), key=str) == rows
assert delta_rows("s3://emberlog/lake/latest") == [rows[0], rows[2]]
