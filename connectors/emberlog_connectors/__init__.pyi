# The names that `emberlog` exports from this package.

from .capture.source import CaptureSource as CaptureSource
from .connect.connector import Connector as Connector
from .folder.source import FolderSource as FolderSource
from .lake.delta import DeltaSink as DeltaSink
from .lake.parquet import ParquetSink as ParquetSink
from .personal.records import decrypt_personal as decrypt_personal
from .personal.records import encrypt_personal as encrypt_personal
from .queries import read as read
from .queries import table as table
from .search.index import SearchIndex as SearchIndex
from .search.sink import SearchSink as SearchSink
from .spark.session import register as register
from .spark.session import session as session
from .tables.sink import TableSink as TableSink
from .tables.source import TableSource as TableSource
from .topic import TopicSink as TopicSink
from .topic import TopicSource as TopicSource
