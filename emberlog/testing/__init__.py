"""Tests for your validators. `Harness` needs no JVM; pytest finds the fixtures in `fixtures` by itself."""

from typing import TYPE_CHECKING

import lazy_loader

if TYPE_CHECKING:
    from emberlog.testing.exports import *  # noqa: F403
else:  # pytest imports this package in every project that has Emberlog installed, so it must cost nothing
    __getattr__, __dir__, __all__ = lazy_loader.attach(__name__, submod_attrs={"exports": ["Harness", "Outcome"]})
