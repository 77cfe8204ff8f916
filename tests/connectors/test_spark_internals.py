"""Tries each private part of Spark that Emberlog uses. After an upgrade, a failure here names what has changed."""

import io
import json
import pickle
import shutil
import uuid
from types import SimpleNamespace

import pyarrow as pa
import pytest
from pyspark.errors import ParseException
from pyspark.sql import functions as F
from pyspark.sql import types as sql
from pyspark.sql.datasource import DataSource
from pyspark.sql.streaming import StatefulProcessor

from emberlog_common.errors import StateError
from emberlog_connectors.source.pruning import Pruning, Region
from emberlog_connectors.spark_internals import checkpoint_layout, conversions, environment, jvm, tuning, workers
from emberlog_connectors.spark_internals.checkpoint_files import CheckpointFiles
from emberlog_connectors.spark_internals.filters import pruning_for
from emberlog_connectors.spark_internals.listening import JsonListener
from emberlog_pipelines.runtime.spark.starting import query_settings
from tests.support.waiting import wait_for


@pytest.fixture(scope="module")
def ran(spark, tmp_path_factory):
    """One stateful batch, whose task says what it knows of itself."""

    class Report(StatefulProcessor):
        def init(self, handle):
            self.state = handle.getValueState("seen", sql.StructType().add("n", "long"))

        def handleInputRows(self, key, rows, timerValues):
            import pandas as pd
            from pyspark import daemon

            self.state.update((sum(map(len, rows)),))
            facts = [workers.current_micro_batch(), workers.worker_module(), daemon.worker.__name__]
            yield pd.DataFrame({"facts": [json.dumps(facts)]})

    class Listener(JsonListener):
        def on_progress(self, progress_json):
            heard.append(json.loads(progress_json))

        def onQueryProgress(self, event):
            heard.append({"id": id, "slowly": True})

    folder, id, heard, listener = tmp_path_factory.mktemp("internals"), str(uuid.uuid4()), [], Listener()
    CheckpointFiles(spark, str(folder)).choose_query_id("query", id)
    rows = spark.readStream.format("rate-micro-batch").options(rowsPerBatch=1, numPartitions=1).load()
    facts = rows.groupBy("value").transformWithStateInPandas(Report(), "facts string", "append", "none")
    writer = facts.writeStream.format("memory").queryName("internals").trigger(availableNow=True)
    spark.streams.addListener(listener)
    try:
        with query_settings(spark, str(folder), 1):
            query = writer.start(checkpointLocation=str(folder / "query"))
        query.awaitTermination()
        progress = wait_for(lambda: next((each for each in heard if each["id"] == query.id), None))
    finally:
        spark.streams.removeListener(listener)
    batch, module, run_task = json.loads(spark.table("internals").first().facts)
    return SimpleNamespace(
        folder=folder, id=id, query=query, progress=progress, batch=batch, module=module, run_task=run_task
    )


def test_SparkContext_gateway_and_active_spark_context(spark):
    jvm.connect()
    assert jvm.is_connected()
    assert jvm.running_context() is spark.sparkContext
    assert spark.sparkContext._gateway.proc.poll() is None, "launch_gateway no longer gives the JVM's process"


def test_jsparkSession_setActiveSession(spark):
    jvm.java(spark).org.apache.spark.sql.SparkSession.clearActiveSession()
    assert spark.getActiveSession() is None
    jvm.activate(spark)
    assert spark.getActiveSession() is not None


def test_sqlParser_parseQuery(spark):
    jvm.parse_query(spark, "SELECT * FROM nowhere")
    with pytest.raises(ParseException):
        jvm.parse_query(spark, "DROP TABLE nowhere")


def test_catalyst_TryEval(spark):
    guarded = jvm.null_if_it_raises(spark, F.lit(6) / F.col("id"))
    assert [row[0] for row in spark.range(3).select(guarded).collect()] == [None, 6, 3]


def test_catalyst_nodes_of_the_optimized_plan(spark):
    rows = spark.range(99).selectExpr("id AS offset").localCheckpoint(eager=False)
    assert pruning_for(rows.where("offset >= 2 AND 5 > offset")) == Pruning((Region(offsets=(2, 5)),))
    for values in ([1, 7], range(0, 40, 2)):  # a long list becomes an InSet
        either = Pruning(tuple(Region(offsets=(value, value + 1)) for value in values))
        assert set(pruning_for(rows.where(F.col("offset").isin(*values))).regions) == set(either.regions)
    assert len(pruning_for(rows.where("offset < 2 OR offset > 8")).regions) == 2


def test_log4j_logger_of_the_state_server(spark):
    java = jvm.java(spark)
    java.org.apache.spark.util.Utils.classForName(jvm.STATE_SERVER, False, False)
    jvm.quiet_state_server(spark)
    assert not java.org.slf4j.LoggerFactory.getLogger(jvm.STATE_SERVER).isWarnEnabled()


def test_Py4JError_for_a_java_exception_that_pyspark_has_no_class_for(spark):
    with pytest.raises(jvm.JvmError):
        spark.sparkContext.addFile("/no/such/file")


def test_CapturedException_cause(spark):
    rows = spark.readStream.format("rate-micro-batch").option("rowsPerBatch", 1).load()
    query = rows.select(F.raise_error("inner")).writeStream.format("noop").start()
    wait_for(lambda: not query.isActive)
    assert "USER_RAISED_EXCEPTION" in [each.getCondition() for each in jvm.with_causes(query.exception())][1:]


def test_SparkContext_environment_and_the_command_line_of_a_planning_worker(spark):
    class Probe(DataSource):
        def schema(self):
            import os

            return sql.StructType().add(os.environ["EMBERLOG_PROBE"], "long").add(workers.worker_module(), "long")

    variables = environment.worker_variables(spark.sparkContext)
    variables["EMBERLOG_PROBE"] = "arrived"
    try:
        spark.dataSource.register(Probe)
    finally:
        del variables["EMBERLOG_PROBE"]
    assert spark.read.format("Probe").load().columns == ["arrived", "pyspark.sql.worker.create_data_source"]
    assert workers.worker_module() is None


def test_SparkContext_pythonExec(spark):
    assert shutil.which(spark.sparkContext.pythonExec)


def test_pyspark_daemon_worker_and_its_command_line(ran):
    assert (ran.module, ran.run_task) == ("pyspark.worker", "run_task_then_freeze")


def test_local_properties_of_a_streaming_task(ran):
    assert ran.batch == [ran.query.id, ran.query.runId, 0]


def test_StreamingQueryListener_jlistener(ran):
    assert "slowly" not in ran.progress
    assert ran.progress["numInputRows"] == 1


def test_the_metadata_file_of_a_checkpoint(spark, ran):
    assert ran.query.id == ran.id
    assert checkpoint_layout.is_query(ran.folder / "query")
    assert CheckpointFiles(spark, str(ran.folder / "query")).belongs_to_a_query()


def test_the_offset_on_the_last_line_of_a_batchs_plan(spark, ran):
    files = CheckpointFiles(spark, str(ran.folder))
    assert (files.last_committed("query"), files.last_committed("missing")) == (0, None)
    assert files.source_offset("query", 0) == ran.progress["sources"][0]["endOffset"]


def test_the_names_of_offsets_commits_and_state_files(ran):
    top = ran.folder / "query"
    batches, files = checkpoint_layout.last_batches(top), [path for path in top.rglob("*") if path.is_file()]
    files = [path for path in files if ".tmp" not in path.name]
    assert batches == (0, 0)
    assert [path.exists() for path in checkpoint_layout.commit_files(top, batches)] == [True]
    assert [path.stem for path in checkpoint_layout.first_state_needed(files)] == ["1"]
    before, names = checkpoint_layout.LastBatches(-1, -1), [path.relative_to(top) for path in files]
    added = {str(name) for name in names if not checkpoint_layout.existed_at(name, before) and name.suffix != ".crc"}
    added.discard("state/0/0/1.zip")  # Spark uploads a snapshot in its own time
    assert added == {"offsets/0", "commits/0", "state/0/_metadata/v2/0", "state/0/0/1.changelog"}


def test_stateSchemaFilePaths_in_an_operators_metadata(spark, ran, tmp_path):
    moved = shutil.copytree(ran.folder, tmp_path / "moved")
    CheckpointFiles(spark, str(moved)).repoint_state_schemas("query")
    metadata = (moved / "query/state/0/_metadata/v2/0").read_text()
    assert f"{moved}/query/state/0/_stateSchema/" in metadata
    assert str(ran.folder) not in metadata


def test_CheckpointFileManager(spark, tmp_path):
    files = CheckpointFiles(spark, str(tmp_path / "new"))
    files.make_private()
    files.write("a/b", b"\xff")
    assert (files.read("a/b"), files.read("c"), (tmp_path / "new").stat().st_mode & 0o777) == (b"\xff", None, 0o700)
    with pytest.raises(StateError, match="can't be used"):
        files.write("a/b/c", b"")


def test_internal_settings(spark):
    java = jvm.java(spark)
    entries = java.org.apache.spark.internal.config.ConfigEntry
    known = {java.org.apache.spark.sql.internal.SQLConf.STREAMING_CHECKPOINT_FILE_MANAGER_CLASS().parent().key()}
    names = [*tuning.SESSION_SETTINGS, *tuning.LOCAL_CHECKPOINT_SETTINGS]
    assert [name for name in names if name not in known and entries.findEntry(name) is None] == []


def test_the_hash_partitioning_of_a_shuffle(spark):
    keys = spark.range(-50, 50).select(F.col("id").cast("int")).repartition(7, "id")
    placed = dict(keys.select("id", F.spark_partition_id()).collect())
    assert placed == {key: tuning.shuffle_partition_of(key, 7) for key in range(-50, 50)}


def test_pyspark_sql_pandas_types():
    arrow = pa.schema({"instant": pa.timestamp("us", "UTC"), "local": pa.timestamp("us")})
    schema = sql.StructType().add("instant", sql.TimestampType()).add("local", sql.TimestampNTZType())
    assert (conversions.spark_schema_of(arrow), conversions.arrow_schema_of(schema)) == (schema, arrow)
    strict = pa.struct([pa.field("n", pa.int64(), nullable=False)])
    assert conversions.nullable_spark_type_of(strict) == sql.StructType().add("n", sql.LongType(), nullable=True)


def test_pyspark_cloudpickle():
    conversions.CodePickler(pickled := io.BytesIO()).dump(lambda: 7)
    assert pickle.loads(pickled.getvalue())() == 7


@pytest.mark.parametrize(("failure", "is_printed"), [(EOFError, False), (ValueError, True)])
def test_a_jvm_that_hangs_up_on_the_accumulator_server_prints_no_traceback(spark, capsys, failure, is_printed):
    try:
        raise failure
    except failure:
        spark.sparkContext._accumulatorServer.handle_error(None, "")
    assert ("Traceback" in capsys.readouterr().err) == is_printed
