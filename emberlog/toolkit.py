"""For a service of your own: settings, files that appear whole, a clean stop, child processes, TLS, CSV headers."""

from emberlog_common.children import supervise
from emberlog_common.csv_headers import csv_headers, plain_name
from emberlog_common.files import write_atomically
from emberlog_common.signals import stop_requests
from emberlog_common.tls import tls_context
from emberlog_common.toml import read_toml

__all__ = ["csv_headers", "plain_name", "read_toml", "stop_requests", "supervise", "tls_context", "write_atomically"]
