"""The names that load PySpark."""

from emberlog_connectors.queries import read as read
from emberlog_connectors.queries import table as table
from emberlog_connectors.spark.session import register as register
from emberlog_connectors.spark.session import session as session
