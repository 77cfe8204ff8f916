"""Connectors, with their sources and sinks. They load SQLAlchemy."""

from emberlog_connectors.connect.connector import Connector as Connector
from emberlog_connectors.folder.source import FolderSource as FolderSource
from emberlog_connectors.lake.parquet import ParquetSink as ParquetSink
from emberlog_connectors.search.sink import SearchSink as SearchSink
from emberlog_connectors.table.sink import TableSink as TableSink
from emberlog_connectors.table.source import TableSource as TableSource
from emberlog_connectors.topic.sink import TopicSink as TopicSink
from emberlog_connectors.topic.source import TopicSource as TopicSource
