"""`App`: a named streaming job, with its topics, schemas and checkpoint. Spark is imported only when it is needed."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Callable, Iterable, Mapping
from contextvars import ContextVar
from datetime import timedelta
from functools import partial
from pathlib import Path
from threading import Event
from typing import TYPE_CHECKING, Any, Literal, Self

from emberlog_common import logs
from emberlog_common.errors import DefinitionError
from emberlog_common.kafka.topics import ensure_topics
from emberlog_common.signals import stop_requests
from emberlog_connectors.formats import Format
from emberlog_connectors.spark.locations import is_url
from emberlog_connectors.spark.settings import job_java_options
from emberlog_connectors.spark.support import require_driver, require_spark
from emberlog_pipelines.api.keys import Fields, id_name
from emberlog_pipelines.api.validators import Check
from emberlog_pipelines.planning.declarations import checked_validators
from emberlog_pipelines.planning.plan import Enrichment, TopicNames
from emberlog_pipelines.planning.settings import Config
from emberlog_pipelines.planning.validation import REPEAT_WINDOW, Validation
from emberlog_pipelines.runtime.preflight import UsedTopics, check_kafka
from emberlog_pipelines.runtime.preparing import Prepared, prepare, warn_of_disorder, warn_of_empty_lookups
from emberlog_registry.client import without_password

if TYPE_CHECKING:
    from pyspark.sql import Column, DataFrame, SparkSession

    from emberlog_connectors.spark.running import Supervised
    from emberlog_pipelines.runtime.background import AppRun
    from emberlog_pipelines.runtime.streams import Streams

# Set by a tool that loads a job's file for its App: it is called in place of running that App.
instead_of_running: ContextVar[Callable[[App], None] | None] = ContextVar("instead_of_running", default=None)


class App:
    """A named streaming job, with its topics, schemas and checkpoint.

    A setting that is not given comes from the environment, then from `config`, then from its default.

    >>> class Paid(Validator):
    ...     def check(self, order):
    ...         return PASS if order.paid else fail("unpaid")
    >>> orders = {"format": "json", "schema": "id string, paid boolean"}
    >>> App("shop").validate("orders", id="id", validators=[Paid()], into="order-status", **orders).run(once=True)

    Args:
        name: Names the checkpoint, the App's own topics, and the consumer group that shows its lag.
        spark: A session of your own. By default, `session()` is called when Spark is first needed.
        config: A TOML file like conf/app.toml. By default, the one that EMBERLOG_CONFIG names.
        checkpoint: A path, or a Hadoop URL such as `s3a://bucket/shop`. By default, `emberlog-data/checkpoints/<name>`.
        bootstrap_servers: The broker's address. By default, that of `emberlog up`.
        registry_url: The schema registry's URL. By default, that of `emberlog up`.
        max_offsets_per_trigger: The most records in a micro-batch: 100,000 by default.
        buckets: The most tasks that work at once. A change moves the state at the next start. By default it is the
            checkpoint's, and at the first start Spark's cores, or 1 on a machine with fewer than four.
        max_restarts: How often in a row a failed query starts again: 5 by default.
        metrics_listener: HOST:PORT for the job's metrics and probes. By default, there are none.

    Raises:
        EmberlogError: The name or a setting is not valid.
    """

    def __init__(
        self,
        name: str,
        *,
        spark: SparkSession | None = None,
        config: str | os.PathLike[str] | None = None,
        checkpoint: str | os.PathLike[str] | None = None,
        bootstrap_servers: str | None = None,
        registry_url: str | None = None,
        max_offsets_per_trigger: int | None = None,
        buckets: int | None = None,
        max_restarts: int | None = None,
        metrics_listener: str | None = None,
    ) -> None:
        if sys.excepthook is sys.__excepthook__:
            sys.excepthook = logs.report_failure
        logs.configure_if_asked()
        if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._-]{0,99}", name):
            raise DefinitionError(f"an App's name is 1 to 100 letters, digits, dots, dashes or underscores: {name!r}")
        self._config, self._spark = Config(config), spark
        self._settings = self._config.app_settings(
            {
                "bootstrap_servers": bootstrap_servers,
                "registry_url": registry_url,
                "max_offsets_per_trigger": max_offsets_per_trigger,
                "buckets": buckets,
                "max_restarts": max_restarts,
                "metrics_listener": metrics_listener,
            }
        )
        self.name = name
        self.bootstrap_servers, self.registry_url = self._settings.bootstrap_servers, self._settings.registry_url
        location = os.fspath(checkpoint or f"{self._settings.checkpoints}/{name}")
        self.checkpoint = location if is_url(location) else str(Path(location).absolute())
        self._validation: Validation | None = None
        self._streams: Streams | None = None

    @property
    def spark(self) -> SparkSession:
        self._check_spark()
        from emberlog_connectors.spark.session import open_session, register

        self._spark = register(self._spark) if self._spark else open_session(self.name, {}, None, job_java_options())
        return self._spark

    def validate(
        self,
        topic: str,
        *,
        id: Fields | None,
        validators: Iterable[Check],
        into: str,
        schema: Any = None,
        format: str | None = None,
        verdicts: str | None = None,
        dead_letters: str | None = None,
        passed: str | None = None,
        failed: str | None = None,
        repeat_window: timedelta = REPEAT_WINDOW,
        max_error_rate: float = 0.5,
        enrich: Callable[[Any, Mapping[str, Mapping[str, Any]]], Mapping[str, Any]] | None = None,
        passed_schema: Any = None,
    ) -> Self:
        """Gives each record a verdict from every validator, and one status. Returns the App.

        Args:
            topic: The topic of the records.
            id: The field that tells records apart, or several. A dot reaches into a struct. With None, a record's id is
                its position, as `partition/offset`.
            validators: Instances of any kind of validator, each with a name of its own.
            into: The compacted topic that gets each record's status.
            schema: The records' schema: Avro, JSON Schema, Protobuf or Spark's DDL. By default, the registry's latest.
            format: "registry" (the default), "avro", "json-schema", "protobuf", "json", "csv", "string" or "bytes".
                "protobuf:NAME" chooses a message other than the schema's first. "debezium" and "debezium-json" read
                a table's changes, in which an id may come again.
            verdicts: The topic for each check's verdict. By default, `<topic>-verdicts`.
            dead_letters: The topic for records that can't be judged. By default, `<topic>-dead-letters`.
            passed: A topic that gets each VALIDATED record itself.
            failed: A topic that gets each FAILED record itself, with its failed checks in a header.
            repeat_window: An id that comes again within this time counts once, or is a dead letter if its body differs.
            max_error_rate: The job stops when validators raise for more than this share of recent records.
            enrich: A function of a record and of each check's `passing` values, by name, but for the reserving
                ones'. It returns a dict of the fields to set in the record for `passed`.
            passed_schema: The enriched records' schema, in a format of the registry's. By default, its latest.

        Raises:
            EmberlogError: An argument or a validator is not valid, or the App already validates a topic.
        """
        if self._validation:
            raise DefinitionError(f"{self.name} already validates {self._validation.topic}: make another App")
        if passed_schema is not None and enrich is None:
            raise DefinitionError("passed_schema is for the records that `enrich` makes: give that too")
        topics = TopicNames.of(self.name, topic, into, verdicts, dead_letters, passed, failed)
        self._validation = Validation(
            topic,
            Format(format or "registry", schema),
            id_name(id),
            self._config.configured(checked_validators(validators)),
            topics,
            repeat_window,
            max_error_rate,
            None if enrich is None else Enrichment(enrich, Format(schema=passed_schema)),
        )
        return self

    def read(self, topic: str, *, schema: Any = None, format: str | None = None) -> DataFrame:
        """Returns a stream of the values' fields, with `_key`, `_partition`, `_offset` and `_timestamp`.

        Args:
            topic: The topic to read. A record that can't be decoded goes to `<topic>-dead-letters`.
            schema: As for `validate`.
            format: As for `validate`.

        Raises:
            EmberlogError: The topic has no usable schema, or a server can't be reached.
        """
        return self._open_streams().read(topic, schema, format)

    def table(self, topic: str, *, schema: Any = None, format: str | None = None) -> DataFrame:
        """Returns each key's latest value, with the columns and errors of `read`. A join sees it afresh in each batch.

        Args:
            topic: The topic to read. If it is missing, it is created as a compacted one.
            schema: As for `validate`.
            format: As for `validate`.
        """
        return self._open_streams().table(topic, schema, format)

    def write(
        self,
        rows: DataFrame,
        topic: str,
        *,
        key: Column | str | None = None,
        schema: Any = None,
        format: str | None = None,
        mode: Literal["append", "complete"] = "append",
    ) -> Self:
        """Has `run` write a stream to a topic, exactly once. Returns the App.

        Args:
            rows: The stream. Its columns, but for the four that `read` adds, become the fields of each value.
            topic: The topic to write, which is created if it is missing.
            key: The column whose text is each record's key. By default, records have no key.
            schema: The values' schema. By default, the registry's latest, or else one made from the columns.
            format: As for `validate`.
            mode: Spark's output mode.

        Raises:
            EmberlogError: `rows` is not a stream or does not suit the format or mode, or the topic is written twice.
        """
        self._open_streams().write(rows, topic, key, schema, format, mode)
        return self

    def prepare(self) -> None:
        """Creates the missing topics and registers the schemas. `run` does this too.

        Raises:
            EmberlogError: The App has nothing to do, a validator does not fit its schema, or a server refuses.
        """
        if instead_of_running.get() is None:
            self._prepare(to_run=False)

    def run(self, *, once: bool = False, quiet: bool = False) -> None:
        """Runs until SIGINT or SIGTERM, or with `once` to the log's present end. `quiet` omits the start-up lines.

        With `once`, the calls of async checks are made and their answers are taken before it returns.

        Raises:
            EmberlogError: The App can't start, another driver took over, or a query failed for good.
            KeyboardInterrupt: A signal cut short a run with `once`.
        """
        if instead := instead_of_running.get():
            return instead(self)
        validation = self._before_running(quiet)
        with stop_requests() as stop:
            self._drive(validation, once, quiet, stop, [])
        if once and stop.is_set():
            raise KeyboardInterrupt
        return None

    def start(self, *, once: bool = False, quiet: bool = False) -> AppRun:
        """Runs the App in the background, as a notebook needs. `once` and `quiet` are as for `run`.

        It returns once the queries have started, with a handle that has `status`, `error`, `stop()` and
        `wait(timeout)`. Like `run`, it first stops an App of the same name that this process has started.

        Raises:
            EmberlogError: The App can't start.
        """
        from emberlog_pipelines.runtime.background import AppRun

        if instead := instead_of_running.get():
            instead(self)
            raise DefinitionError(f"{self.name} was loaded by a tool, and is not to be started")
        validation = self._before_running(quiet)
        self._spark = self.spark  # only the main thread can hold Ctrl-C back while the JVM starts
        return AppRun(self.name, partial(self._drive, validation, once, quiet))

    def _before_running(self, quiet: bool) -> Prepared | None:
        self._check_spark()
        if not quiet:
            registry = without_password(self.registry_url)
            where = f"broker {self.bootstrap_servers}, registry {registry}, checkpoint {self.checkpoint}"
            logs.say(f"{self.name}: {where}")
        if validation := self._prepare():
            warn_of_disorder(validation.planned.plan, self._settings)
            warn_of_empty_lookups(validation.planned.plan, self._settings.connection)

        from emberlog_pipelines.runtime.background import stop_earlier_run

        stop_earlier_run(self.name)
        return validation

    def _drive(
        self, validation: Prepared | None, once: bool, quiet: bool, stop: Event, queries: list[Supervised]
    ) -> None:
        """Fills `queries`, for another thread to watch."""
        from emberlog_connectors.spark.running import Supervised, supervise
        from emberlog_pipelines.runtime.description import announced, describe
        from emberlog_pipelines.runtime.driver import Driver
        from emberlog_pipelines.runtime.monitoring.monitor import JobMonitor

        with JobMonitor(self._settings) as monitor:
            if monitor.url and not quiet:
                logs.say(f"{self.name}: metrics at {monitor.url}/metrics")
            driver = Driver(self.spark, self.name, self.checkpoint, self._settings, stop)
            starts = driver.take_charge(validation, self._streams.queries if self._streams else {}, once)
            queries += [Supervised(name, start, self._settings.max_restarts) for name, start in starts.items()]
            plan = validation.planned.plan if validation else None
            graph = describe(self._validation, plan, self._streams.queries if self._streams else ())
            graph.checkpoint = None if is_url(self.checkpoint) else self.checkpoint
            with announced(self.name, self._settings.connection, graph), monitor.watching(self.spark, plan, queries):
                if plan and self._validation:
                    driver.run_validation(plan, self._validation.validators, queries, once)
                else:
                    supervise(queries, stop, driver.check)

    def _check_spark(self) -> None:
        require_spark()
        require_driver(self._spark, "an App", "it reads and writes its checkpoint through the driver's JVM")

    def _declared(self) -> Validation:
        if self._validation is None:
            raise DefinitionError(f"{self.name} validates nothing: call validate() first")
        return self._validation

    def _open_streams(self) -> Streams:
        self._check_spark()
        from emberlog_pipelines.runtime.driver import source_options
        from emberlog_pipelines.runtime.streams import Streams

        self._streams = self._streams or Streams(self.spark, self._settings, source_options(self.name, self._settings))
        return self._streams

    def _prepare(self, to_run: bool = True) -> Prepared | None:
        if not self._validation and not (
            self._streams and any(name.startswith("writes/") for name in self._streams.queries)
        ):
            raise DefinitionError(f"{self.name} has nothing to do: call validate() or write() first")
        of_streams = self._streams.topics if self._streams else UsedTopics()

        def check(of_validation: UsedTopics) -> None:
            check_kafka(self.name, self._settings, of_streams | of_validation, to_run)

        if self._validation is None:
            check(UsedTopics())
        prepared = prepare(self._validation, self._settings, check) if self._validation else None
        if self._streams:
            ensure_topics(self._settings.connection, of_streams.written)
        return prepared
