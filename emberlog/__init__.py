"""Spark Structured Streaming with its own Kafka-compatible log.

These names are the public API. Each loads on first use, so that the command line and the broker start without Spark.
"""

from typing import TYPE_CHECKING

import lazy_loader

if TYPE_CHECKING:
    from emberlog import toolkit as toolkit
    from emberlog.console.server import Console as Console
    from emberlog.exports.app import *  # noqa: F403
    from emberlog.exports.clients import *  # noqa: F403
    from emberlog.exports.common import *  # noqa: F403
    from emberlog.exports.connectors import *  # noqa: F403
    from emberlog.exports.expectations import *  # noqa: F403
    from emberlog.exports.personal import *  # noqa: F403
    from emberlog.exports.spark import *  # noqa: F403
    from emberlog.exports.validators import *  # noqa: F403
    from emberlog.stack.local import LocalStack as LocalStack
else:
    __getattr__, __dir__, __all__ = lazy_loader.attach(
        __name__,
        ["toolkit"],
        {
            "console.server": ["Console"],
            "stack.local": ["LocalStack"],
            "exports.app": ["App"],
            "exports.clients": ["SearchIndex", "client_config"],
            "exports.common": ["EmberlogError", "Serving"],
            "exports.connectors": [
                "Connector",
                "FolderSource",
                "ParquetSink",
                "SearchSink",
                "TableSink",
                "TableSource",
                "TopicSink",
                "TopicSource",
            ],
            "exports.expectations": ["ExpectationValidator"],
            "exports.personal": ["decrypt_personal", "encrypt_personal"],
            "exports.spark": ["read", "register", "session", "table"],
            "exports.validators": [
                "ColumnValidator",
                "Feed",
                "FrameValidator",
                "KeyedValidator",
                "Lookup",
                "PASS",
                "ReservingValidator",
                "Table",
                "Validator",
                "Verdict",
                "fail",
                "origin",
                "warn",
            ],
        },
    )
