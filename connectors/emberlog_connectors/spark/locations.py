"""Tells Hadoop's URLs from local paths."""

import os
import re

# A URL needs no host: `hdfs:/x` is on the default name node, and `dbfs:/x` never has one.
_SCHEME = re.compile(r"[A-Za-z][A-Za-z0-9+.-]*:/")


def is_url(location: str | os.PathLike[str]) -> bool:
    return _SCHEME.match(os.fspath(location)) is not None
