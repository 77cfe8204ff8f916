"""Loads every module and every command's help. matrix.py runs this in each of its environments."""

import importlib
import pkgutil

import pytest

from tests.manual import surface
from tests.support.commands import Commands
from tests.versions.environments import DECLARED


@pytest.mark.parametrize("package", DECLARED["tool"]["importlinter"]["root_packages"])
def test_every_module_loads(package):
    for module in pkgutil.walk_packages(importlib.import_module(package).__path__, f"{package}."):
        if not module.name.endswith("__main__"):
            importlib.import_module(module.name)


def test_every_command_has_its_help():
    for command in surface.commands():
        assert "Usage:" in Commands("").run(*command.split()[1:], "--help")
