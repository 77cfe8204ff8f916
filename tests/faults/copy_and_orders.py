"""A topic-to-topic copy and the order job in one driver, for the kill tests. Arguments name checks to leave out."""

import sys
import threading
from contextlib import suppress
from dataclasses import replace

from pyspark.errors import StreamingQueryException

import emberlog
from emberlog_orders.application import NAME, validate_orders
from emberlog_orders.settings import Settings

SMALL = {"spark.master": "local[2,2]", "spark.driver.defaultJavaOptions": "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC"}


def copy(app):
    broker = {"bootstrap.servers": app.bootstrap_servers}
    rows = app.spark.readStream.format("emberlog").load(**broker, subscribe="numbers", startingOffsets="earliest")
    while True:
        with suppress(StreamingQueryException):
            writer = rows.select("key", "value").writeStream.format("emberlog")
            writer.start(**broker, topic="copy", checkpointLocation="copy-checkpoint").awaitTermination()


if __name__ == "__main__":
    app = emberlog.App(NAME, spark=emberlog.session(conf=SMALL), max_restarts=100)
    threading.Thread(target=copy, args=[app], daemon=True).start()
    validate_orders(app, Settings())
    kept = tuple(each for each in app._validation.validators if each.name not in sys.argv[1:])
    app._validation = replace(app._validation, validators=kept)
    app.run()
