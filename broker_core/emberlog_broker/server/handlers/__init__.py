"""Each module serves one API, or a few that belong together. What they register is what ApiVersions advertises."""

import importlib
from pathlib import Path


def register_all() -> None:
    for module in Path(__file__).parent.glob("[a-z]*.py"):
        importlib.import_module(f"{__name__}.{module.stem}")
