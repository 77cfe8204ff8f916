"""`App`: a named streaming job, with its topics, schemas and checkpoint. Spark is imported only when it is needed."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Callable, Iterable
from contextvars import ContextVar
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self

from emberlog_common import logs
from emberlog_common.errors import DefinitionError
from emberlog_common.kafka.topics import create_topics
from emberlog_common.signals import stop_requests
from emberlog_connectors.formats import Format
from emberlog_pipelines.api.validators import Check
from emberlog_pipelines.planning.declarations import check_validator
from emberlog_pipelines.planning.plan import TopicNames, own_topic
from emberlog_pipelines.planning.settings import Config
from emberlog_pipelines.planning.validation import Validation
from emberlog_pipelines.runtime.preparing import Prepared, prepare, warn_of_disorder
from emberlog_registry.client import without_password

if TYPE_CHECKING:
    from pyspark.sql import Column, DataFrame, SparkSession

    from emberlog_pipelines.runtime.streams import Streams

# Set by a tool that loads a job's file for its App: it is called in place of running that App.
instead_of_running: ContextVar[Callable[[App], None] | None] = ContextVar("instead_of_running", default=None)


class App:
    """A setting that is not given comes from the environment, then from the TOML file `config`, then from its default.

    By default an App finds `emberlog up`. `name` names its checkpoint, and the consumer group that shows its lag.
    conf/app.toml explains the other settings.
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
            }
        )
        self.name = name
        self.bootstrap_servers, self.registry_url = self._settings.bootstrap_servers, self._settings.registry_url
        location = os.fspath(checkpoint or f"{self._settings.checkpoints}/{name}")
        self.checkpoint = location if "://" in location else str(Path(location).absolute())
        self._validation: Validation | None = None
        self._streams: Streams | None = None

    @property
    def spark(self) -> SparkSession:
        from emberlog_connectors.spark.session import register, session

        self._spark = register(self._spark) if self._spark else session(self.name)
        return self._spark

    def validate(
        self,
        topic: str,
        *,
        id: str,
        validators: Iterable[Check],
        into: str,
        schema: Any = None,
        format: str | None = None,
        verdicts: str | None = None,
        dead_letters: str | None = None,
        passed: str | None = None,
        failed: str | None = None,
        repeat_window: timedelta = timedelta(days=30),
        max_error_rate: float = 0.5,
    ) -> Self:
        """Gives each record of `topic` a verdict from every validator, and one status in the topic `into`.

        `id` names the field that tells records apart: one that comes again within `repeat_window` counts once.
        Without `schema`, the topic's latest in the registry is used. `passed` and `failed` name topics that get the
        records themselves.
        """
        if self._validation:
            raise DefinitionError(f"{self.name} already validates {self._validation.topic}: make another App")
        if not isinstance(validators, Iterable):
            raise DefinitionError("validators must be a list, even of one: [MyValidator()]")
        validators = tuple(validators)
        for validator in validators:
            check_validator(validator)
        own = (own_topic(self.name, purpose) for purpose in ("batches", "errors", "retries"))
        topics = TopicNames(
            into, verdicts or f"{topic}-verdicts", dead_letters or f"{topic}-dead-letters", passed, failed, *own
        )
        validators, declared = self._config.configured(validators), Format(format or "registry", schema)
        self._validation = Validation(topic, declared, id, validators, topics, repeat_window, max_error_rate)
        return self

    def read(self, topic: str, *, schema: Any = None, format: str | None = None) -> DataFrame:
        """A stream of the values' fields, with `_key`, `_partition`, `_offset` and `_timestamp`.

        A record that can't be decoded goes to `<topic>-dead-letters`.
        """
        return self._open_streams().read(topic, schema, format)

    def table(self, topic: str, *, schema: Any = None, format: str | None = None) -> DataFrame:
        """Each key's latest value, with the columns of `read`. A stream that joins it sees it afresh in each batch."""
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
        """Writes a stream to a topic, exactly once. Its columns become the fields of each value."""
        self._open_streams().write(rows, topic, key, schema, format, mode)
        return self

    def prepare(self) -> None:
        """Creates the missing topics and registers the schemas. `run` does this too."""
        if instead_of_running.get() is None:
            self._prepare()

    def run(self, *, once: bool = False, quiet: bool = False) -> None:
        """Runs until SIGINT or SIGTERM. With `once` it ends after the records that are in the log now, and a signal
        before then raises KeyboardInterrupt.
        """
        if instead := instead_of_running.get():
            return instead(self)
        if not quiet:
            registry = without_password(self.registry_url)
            where = f"broker {self.bootstrap_servers}, registry {registry}, checkpoint {self.checkpoint}"
            logs.say(f"{self.name}: {where}")
        if validation := self._prepare():
            warn_of_disorder(validation.planned.plan, self._settings)

        from emberlog_connectors.spark.running import Supervised, supervise
        from emberlog_pipelines.runtime.description import announced, describe
        from emberlog_pipelines.runtime.driver import Driver
        from emberlog_pipelines.runtime.monitoring.monitor import JobMonitor

        with stop_requests() as stop, JobMonitor(self._settings) as monitor:
            if monitor.url and not quiet:
                logs.say(f"{self.name}: metrics at {monitor.url}/metrics")
            driver = Driver(self.spark, self.name, self.checkpoint, self._settings)
            starts = driver.take_charge(validation, self._streams.queries if self._streams else {}, once)
            queries = [Supervised(name, start, self._settings.max_restarts) for name, start in starts.items()]
            plan = validation.planned.plan if validation else None
            graph = describe(self._validation, plan, self._streams.queries if self._streams else ())
            with announced(self.name, self._settings.connection, graph), monitor.watching(self.spark, plan, queries):
                supervise(queries, stop, driver.ownership.check)
        if once and stop.is_set():
            raise KeyboardInterrupt
        return None

    def _declared(self) -> Validation:
        if self._validation is None:
            raise DefinitionError(f"{self.name} validates nothing: call validate() first")
        return self._validation

    def _open_streams(self) -> Streams:
        from emberlog_pipelines.runtime.driver import source_options
        from emberlog_pipelines.runtime.streams import Streams

        self._streams = self._streams or Streams(self.spark, self._settings, source_options(self.name, self._settings))
        return self._streams

    def _prepare(self) -> Prepared | None:
        if not self._validation and not (
            self._streams and any(name.startswith("writes/") for name in self._streams.queries)
        ):
            raise DefinitionError(f"{self.name} has nothing to do: call validate() or write() first")
        if self._streams:
            create_topics(self._settings.connection, self._streams.outputs)
        return prepare(self._validation, self._settings) if self._validation else None
