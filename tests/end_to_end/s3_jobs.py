"""Jobs with their checkpoints on S3. They have a process of their own, since its JVM needs Hadoop's S3 jars."""

import json
import sys
from pathlib import Path
from types import SimpleNamespace

import pyarrow.parquet as pq
import pytest

import emberlog
from emberlog_connectors.spark.lease import Lease
from emberlog_connectors.spark_internals.checkpoint_files import CheckpointFiles
from tests.support.commands import Commands
from tests.support.site import Site, kinds

address, registry, topic, bucket = sys.argv[1:]
spark = emberlog.session(log="spark.log")
site = Site(spark, SimpleNamespace(address=address), SimpleNamespace(url=registry), topic, f"s3a://{bucket}/app")
Limit = kinds(topic)[0]


def an_app_restarts_moves_its_state_and_shows_it():
    files, app = CheckpointFiles(spark, site.checkpoint), site.app(Limit())
    site.send(("1", "a", 4), ("2", "b", 4))
    app.run(once=True)
    site.send(("3", "a", 4))
    app.run(once=True)
    files.delete("validation/commits/1")  # that batch was published, and Spark has forgotten
    site.send(("1", "a", 4), ("4", "a", 4), ("5", "b", 4))
    assert site.app(Limit(), buckets=2).start(once=True).wait()
    assert site.statuses() == [("1",), ("2",), ("3",), ("4", "limit"), ("5",)]
    assert (json.loads(files.read("emberlog.json"))["buckets"], files.last_committed("validation")) == (2, None)
    state = Commands(address).run("state", topic, "limit", "b", "--checkpoint", site.checkpoint)
    assert json.loads(state) == {"total": "8"}
    with pytest.raises(emberlog.EmberlogError, match="write s3a: in place of s3:"):
        CheckpointFiles(spark, f"s3://{bucket}/app")


def a_connector_goes_on_where_it_stopped():
    def connector(location, format="jsonl", dead_letters="rejected"):
        source = emberlog.FolderSource("inbox", format=format, schema="id bigint")
        sink = emberlog.ParquetSink("lake")
        return emberlog.Connector("load", source, sink, checkpoint=location, dead_letters=dead_letters)

    location = f"s3a://{bucket}/load"
    files = CheckpointFiles(spark, location)
    Path("inbox").mkdir()
    for number in range(2):
        Path(f"inbox/{number}.jsonl").write_text(f'{{"id": {number}}}\njunk\n')
        files.delete("spark/commits/0")
        connector(location).run(once=True)
    assert sorted(pq.read_table("lake")["id"].to_pylist()) == [0, 1]
    assert (len(list(Path("rejected").glob("*.jsonl"))), files.last_committed("spark")) == (2, 1)
    for wrong, refusal in (
        (connector(location, "csv"), "choose a new name"),
        (connector(location, dead_letters=None), "set dead_letters"),
        (connector(site.checkpoint), "a job that is no connector"),
    ):
        with pytest.raises(emberlog.EmberlogError, match=refusal):
            wrong.run(once=True)
    with Lease(files, location).held(print), pytest.raises(emberlog.EmberlogError, match="another connector is run"):
        connector(location).run(once=True)


an_app_restarts_moves_its_state_and_shows_it()
a_connector_goes_on_where_it_stopped()
print("all was as expected")
site.app(Limit(), buckets=2).start()  # the program's end stops it
