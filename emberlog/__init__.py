"""Spark Structured Streaming with its own Kafka-compatible log.

These names are the public API. Each loads on first use, so that the command line and the broker start without Spark.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from emberlog import toolkit as toolkit
    from emberlog.clients import client_config as client_config
    from emberlog.console.server import Console as Console
    from emberlog.stack.local import LocalStack as LocalStack
    from emberlog_common.errors import EmberlogError as EmberlogError
    from emberlog_common.http.serving import Serving as Serving
    from emberlog_connectors.connect.connector import Connector as Connector
    from emberlog_connectors.folder.source import FolderSource as FolderSource
    from emberlog_connectors.lake.parquet import ParquetSink as ParquetSink
    from emberlog_connectors.personal.records import decrypt_personal as decrypt_personal
    from emberlog_connectors.personal.records import encrypt_personal as encrypt_personal
    from emberlog_connectors.queries import read as read
    from emberlog_connectors.queries import table as table
    from emberlog_connectors.search.index import SearchIndex as SearchIndex
    from emberlog_connectors.search.sink import SearchSink as SearchSink
    from emberlog_connectors.spark.session import register as register
    from emberlog_connectors.spark.session import session as session
    from emberlog_connectors.table.sink import TableSink as TableSink
    from emberlog_connectors.table.source import TableSource as TableSource
    from emberlog_connectors.topic.sink import TopicSink as TopicSink
    from emberlog_connectors.topic.source import TopicSource as TopicSource
    from emberlog_pipelines.api.lookups import Lookup as Lookup
    from emberlog_pipelines.api.records import origin as origin
    from emberlog_pipelines.api.validators import ColumnValidator as ColumnValidator
    from emberlog_pipelines.api.validators import Feed as Feed
    from emberlog_pipelines.api.validators import FrameValidator as FrameValidator
    from emberlog_pipelines.api.validators import KeyedValidator as KeyedValidator
    from emberlog_pipelines.api.validators import ReservingValidator as ReservingValidator
    from emberlog_pipelines.api.validators import Validator as Validator
    from emberlog_pipelines.api.verdicts import PASS as PASS
    from emberlog_pipelines.api.verdicts import Verdict as Verdict
    from emberlog_pipelines.api.verdicts import fail as fail
    from emberlog_pipelines.api.verdicts import warn as warn
    from emberlog_pipelines.app import App as App
    from emberlog_pipelines.quality.validator import ExpectationValidator as ExpectationValidator
    from emberlog_pipelines.state.pools import Table as Table

_MODULES = {
    "emberlog.console.server": ["Console"],
    "emberlog.stack.local": ["LocalStack"],
    "emberlog_common.errors": ["EmberlogError"],
    "emberlog_common.http.serving": ["Serving"],
    "emberlog_connectors.personal.records": ["decrypt_personal", "encrypt_personal"],
    "emberlog_connectors.queries": ["read", "table"],
    "emberlog_connectors.search.index": ["SearchIndex"],
    "emberlog_connectors.spark.session": ["register", "session"],
    "emberlog_pipelines.app": ["App"],
    "emberlog.clients": ["client_config"],
    "emberlog_connectors.connect.connector": ["Connector"],
    "emberlog_connectors.folder.source": ["FolderSource"],
    "emberlog_connectors.lake.parquet": ["ParquetSink"],
    "emberlog_connectors.search.sink": ["SearchSink"],
    "emberlog_connectors.table.sink": ["TableSink"],
    "emberlog_connectors.table.source": ["TableSource"],
    "emberlog_connectors.topic.sink": ["TopicSink"],
    "emberlog_connectors.topic.source": ["TopicSource"],
    "emberlog_pipelines.api.lookups": ["Lookup"],
    "emberlog_pipelines.quality.validator": ["ExpectationValidator"],
    "emberlog_pipelines.api.records": ["origin"],
    "emberlog_pipelines.state.pools": ["Table"],
    "emberlog_pipelines.api.validators": [
        "ColumnValidator",
        "Feed",
        "FrameValidator",
        "KeyedValidator",
        "ReservingValidator",
        "Validator",
    ],
    "emberlog_pipelines.api.verdicts": ["PASS", "Verdict", "fail", "warn"],
}
_HOMES = {name: module for module, names in _MODULES.items() for name in names}

__all__ = sorted([*_HOMES, "toolkit"])


def __getattr__(name: str) -> Any:
    if name == "toolkit":
        return import_module("emberlog.toolkit")
    if name not in _HOMES:
        raise AttributeError(f"module 'emberlog' has no attribute {name!r}")
    value = globals()[name] = getattr(import_module(_HOMES[name]), name)
    return value


def __dir__() -> list[str]:
    return __all__
