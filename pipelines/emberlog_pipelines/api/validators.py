"""The classes that users extend."""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from datetime import timedelta
from typing import TYPE_CHECKING, Any, Literal

from emberlog_pipelines.api.verdicts import Verdict

if TYPE_CHECKING:
    import pandas as pd
    import pyarrow as pa
    from pyspark.sql import Column


class Check:
    """What every kind of validator has: a name, which labels its verdicts and owns its state.

    The name defaults to the class's, in snake case. With the severity "warning", a failure only remarks on the record.
    A subclass's annotated attributes are its settings, which a TOML file or the environment may override.
    """

    name: str
    severity: Literal["error", "warning"] = "error"
    _name_is_default = False
    _part = 0  # its place among the parts of a check

    def __init_subclass__(cls) -> None:
        # A name that someone chose is inherited; a default is not.
        named = next((vars(base) for base in cls.__mro__ if "name" in vars(base)), None)
        if cls.__module__ != __name__ and (named is None or named.get("_name_is_default")):
            cls.name = re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", cls.__name__).lower()
            cls._name_is_default = True

    def setup(self) -> None:
        """Runs once in each worker process, before its first record: the place to load a model."""

    def parts(self, columns: bool, record: pa.StructType) -> Sequence[Check]:
        """The validators that do this one's work, all under its name. With no JVM, `columns` is false."""
        return [self]


class Validator(Check, ABC):
    """Judges one record at a time, in plain Python."""

    @abstractmethod
    def check(self, record: Any, /) -> Verdict: ...


class ColumnValidator(Check, ABC):
    """Judges with a Spark expression, so the records stay in the JVM."""

    @abstractmethod
    def check(self, record: Column, /) -> Column:
        """Given the record as a struct column, returns null to pass it, or a reason, or a struct(reason, detail)."""


class FrameValidator(Check, ABC):
    """Judges many records in one call. How they are grouped into calls must not matter."""

    @abstractmethod
    def check(self, records: pd.DataFrame, /) -> Iterable[str | Verdict | None]:
        """Returns for each row None to pass it, or a reason, or a verdict. A nested field is a column such as a.b."""


class Audit(Check, ABC):
    """Sees each whole micro-batch, and judges no record. Not public: it is a part of other validators."""

    topic: str | None = None
    schema: Mapping[str, Any]

    @abstractmethod
    def audit(self, records: pd.DataFrame, /) -> Iterable[tuple[str, Mapping[str, Any]]]:
        """Returns keys and values to publish with the batch. A JobError stops the job."""


class KeyedValidator(Check, ABC):
    """Judges each key's records in log order, with a state for each key.

    `key` names a field. `state` is a dataclass whose fields all have defaults. A key's state is forgotten once the
    log's time is `ttl` past that key's last record. A record whose key is null gets a new state that is not kept.
    """

    key: str
    state: type[Any]
    ttl: timedelta | None = None

    @abstractmethod
    def check(self, record: Any, state: Any, /) -> Verdict:
        """Changes to `state` are kept whatever the verdict, unless this raises."""


@dataclass(frozen=True)
class Feed:
    """A topic of events that change a pool. `id` and `key` name the fields with the event's id and its pool."""

    topic: str
    _: KW_ONLY
    id: str
    key: str
    schema: Any = None
    format: str | None = None
    reports: str | None = None

    @property
    def reports_topic(self) -> str:
        return self.reports or f"{self.topic}-reports"


class ReservingValidator(Check, ABC):
    """Takes from a pool (stock, credit, quota), but only for a record that passed every check.

    `key` names the field that selects the pool. `state` is a dataclass; its `Table` fields may grow large.
    """

    key: str
    state: type[Any]
    feed: Feed | None = None

    @abstractmethod
    def check(self, record: Any, pool: Any, /) -> Verdict:
        """Changes to `pool` are kept only if the record ends up VALIDATED."""

    def apply(self, event: Any, pool: Any, /) -> Verdict | None:
        """Takes one event of the feed. Changes are kept unless this raises; a `fail(...)` is published as a report."""
        raise NotImplementedError
