"""What a plain client needs. It loads neither Arrow nor Spark."""

from emberlog.clients import client_config as client_config
from emberlog_connectors.search.index import SearchIndex as SearchIndex
