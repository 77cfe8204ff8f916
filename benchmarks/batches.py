"""Runs an App in this process's Spark, and times the micro-batches that take what is written to it."""

import json
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from confluent_kafka import Producer
from pyspark.sql import SparkSession
from pyspark.sql.streaming import StreamingQuery

from benchmarks.servers import wait_for
from emberlog import App, LocalStack

LARGEST_BATCH = 50_000


def app_on(stack: LocalStack, spark: SparkSession, name: str) -> App:
    where = {"bootstrap_servers": stack.bootstrap_servers, "registry_url": stack.registry_url}
    return App(name, spark=spark, checkpoint=stack.data_dir / "checkpoints" / name, **where)


class RunningApp:
    """Each of the App's topics has one partition, and nothing else writes to those that `write` is given."""

    def __init__(self, app: App, check: Callable[[], None], query: StreamingQuery) -> None:
        self.check, self._query, self._ends = check, query, Counter[str]()
        self._producer = Producer({"bootstrap.servers": app.bootstrap_servers, "transactional.id": app.name})
        self._producer.init_transactions()

    def write(self, values: Mapping[str, Sequence[str]]) -> None:
        """The values are by topic. They are one transaction, so that the job sees them all at once."""
        self._producer.begin_transaction()
        for topic, some in values.items():
            for value in some:
                self._producer.produce(topic, value)
            self._ends[topic] += len(some) + 1
        self._producer.commit_transaction()

    def last_batch_seconds(self) -> float:
        """Waits until the job has taken all that was written."""

        def seconds() -> float | None:
            self.check()
            if progress := self._query.lastProgress:
                read = json.loads(progress.json)["sources"][0]["endOffset"]["offsets"]
                if all(read[topic]["0"] == end for topic, end in self._ends.items()):
                    return progress.durationMs["triggerExecution"] / 1000
            return None

        return wait_for(seconds, "the batch", pause=0.1)


@contextmanager
def running(app: App) -> Iterator[RunningApp]:
    """Starts the App's one query, and stops it at the end."""

    def own_query() -> StreamingQuery | None:
        check()
        return next((query for query in app.spark.streams.active if query.name == app.name), None)

    def check() -> None:
        if job.done():
            raise RuntimeError(f"the job has ended: {job.exception()}")

    app.prepare()
    with ThreadPoolExecutor(1) as background:
        job = background.submit(app.run, quiet=True)
        query = wait_for(own_query, "the query to start", pause=0.2)
        try:
            yield RunningApp(app, check, query)
        finally:
            query.stop()
