"""Whether a failed query starts again depends on what its error is, not on what it is called."""

import threading
import traceback

import pytest
from pyspark.sql import functions as F
from pyspark.sql.datasource import DataSource, DataSourceStreamReader

from emberlog_common.errors import EmberlogError, JobError, StateError
from emberlog_connectors.errors import DataLossError
from emberlog_connectors.personal.records import DamagedValueError
from emberlog_connectors.spark.failures import noting_final_errors, root_cause
from emberlog_connectors.spark.running import Supervised, supervise

NOTE = "Trying again will not help"


def report_of(error, while_handling=None):
    """The text that Spark gets from a function that raises."""
    try:
        with noting_final_errors():
            try:
                if while_handling:
                    with noting_final_errors():
                        raise while_handling
            finally:
                raise error
    except Exception:
        return Exception(f"[STREAM_FAILED] Query terminated with exception: {traceback.format_exc()} SQLSTATE: XXKST")


@pytest.mark.parametrize(
    ("error", "expected"),
    [
        (DataLossError("gone: 2-4 (.*)"), ("gone: 2-4 (.*)", True)),
        (DamagedValueError("damaged"), ("damaged", True)),
        (type("Renamed", (StateError,), {})("first\nValueError: second"), ("first", True)),
        (type("StateError", (Exception,), {})("a user's own"), ("StateError: a user's own", False)),
        (ValueError("quoted\nDataLossError: gone"), ("DataLossError: gone", False)),
        (ValueError(f"quoted\n{NOTE}: gone"), ("ValueError: quoted", False)),
        (EmberlogError("the link broke"), ("EmberlogError: the link broke", False)),
    ],
)
def test_only_a_final_error_is_final(error, expected):
    assert root_cause(report_of(error)) == expected


def test_the_last_error_of_a_chain_decides():
    assert root_cause(report_of(OSError("away"), while_handling=StateError("old"))) == ("OSError: away", False)
    assert root_cause(report_of(StateError("old"), while_handling=OSError("away"))) == ("old", True)


def test_an_error_that_does_not_go_to_spark_has_no_note():
    assert traceback.format_exception(StateError("old")) == ["emberlog_common.errors.StateError: old\n"]


def ticks(spark):
    return spark.readStream.format("rate-micro-batch").options(rowsPerBatch=1, numPartitions=1).load()


def in_a_task(spark, fail):
    return ticks(spark).select(F.udf(lambda _: fail(), useArrow=False)("value")).writeStream.format("noop")


def in_a_task_under_the_driver(spark, fail):
    rows = ticks(spark).select(F.udf(lambda _: fail(), useArrow=False)("value"))
    return rows.writeStream.foreachBatch(noting_final_errors()(lambda batch, _: batch.toArrow()))


def on_the_driver(spark, fail):
    return ticks(spark).writeStream.foreachBatch(noting_final_errors()(lambda *_: fail()))


def in_a_planning_worker(spark, fail):
    class Reader(DataSourceStreamReader):
        def initialOffset(self):
            fail()

        def latestOffset(self, start, limit):
            fail()

        def read(self, partition):
            raise NotImplementedError

    class Failing(DataSource):
        def streamReader(self, schema):
            return Reader()

    spark.dataSource.register(Failing)
    return spark.readStream.format("Failing").schema("n int").load().writeStream.format("noop")


@pytest.mark.parametrize("where", [in_a_task, in_a_task_under_the_driver, on_the_driver, in_a_planning_worker])
def test_a_final_error_stops_a_query_at_once_wherever_it_is_raised(spark, where):
    def fail():
        raise type("Renamed", (DataLossError,), {})("records are gone")

    query = Supervised("job", where(spark, fail).start, max_restarts=1)
    with pytest.raises(JobError) as stopped:
        supervise([query], threading.Event(), lambda: None)
    assert (str(stopped.value), query.failures) == ("job stopped: records are gone", 1)


def test_a_users_error_with_one_of_our_names_is_tried_again(spark):
    def fail():
        raise type("DataLossError", (Exception,), {})("a user's own")

    query = Supervised("job", in_a_task(spark, fail).start, max_restarts=1)
    with pytest.raises(JobError) as stopped:
        supervise([query], threading.Event(), lambda: None)
    assert (str(stopped.value), query.failures) == ("job stopped: DataLossError: a user's own", 2)
