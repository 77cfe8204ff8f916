"""The names that every command may load."""

from emberlog_common.errors import EmberlogError as EmberlogError
from emberlog_common.http.serving import Serving as Serving
