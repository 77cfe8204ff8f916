"""Spark Structured Streaming with its own Kafka-compatible log.

These names are the public API. Each loads on first use, so that the command line and the broker start without Spark.
`lazy_loader` reaches only into its own package, so the other packages list their share in their `__init__.pyi`.
"""

from typing import TYPE_CHECKING

import lazy_loader

import emberlog_connectors
import emberlog_pipelines
from emberlog_common.errors import EmberlogError as EmberlogError
from emberlog_common.http.serving import Serving as Serving

if TYPE_CHECKING:
    from emberlog import toolkit as toolkit
    from emberlog.clients import client_config as client_config
    from emberlog.console.server import Console as Console
    from emberlog.stack.local import LocalStack as LocalStack
    from emberlog_connectors import *  # noqa: F403
    from emberlog_pipelines import *  # noqa: F403
else:
    _OWN = {"clients": ["client_config"], "console.server": ["Console"], "stack.local": ["LocalStack"]}
    _load_own, _, _own_names = lazy_loader.attach(__name__, ["toolkit"], _OWN)
    _HOMES = {name: package for package in (emberlog_connectors, emberlog_pipelines) for name in package.__all__}
    __all__ = sorted(["EmberlogError", "Serving", *_own_names, *_HOMES])

    def __getattr__(name: str) -> object:
        return getattr(_HOMES[name], name) if name in _HOMES else _load_own(name)

    def __dir__() -> list[str]:
        return __all__
