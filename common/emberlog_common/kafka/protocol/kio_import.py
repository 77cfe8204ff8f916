"""Imports kio's modules, each on first use."""

import importlib
import sys
import threading
from functools import cache
from types import ModuleType

_first_import = threading.Lock()


@cache
def import_kio(name: str) -> ModuleType:
    with _first_import:
        if "kio.static.primitive" not in sys.modules and "hypothesis" not in sys.modules:
            _import_without_hypothesis()
    return importlib.import_module(f"kio.schema.{name}")


def _import_without_hypothesis() -> None:
    # Where hypothesis is installed, kio loads it, which costs up to seconds and litters the working directory.
    # It has no switch for that.
    sys.modules["hypothesis"] = None  # type: ignore[assignment]
    try:
        importlib.import_module("kio.static.primitive")
    finally:
        del sys.modules["hypothesis"]
