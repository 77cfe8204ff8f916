"""Follows the manual as a reader would."""

import os
import re
import sys
from pathlib import Path

import pytest

from tests.manual.pages import PATHS
from tests.support.processes import EMBERLOG, run, stack_up

BLOCK = re.compile(r"(?:as\s`(\S+)`:\n\n)?```(\w+)\n(.*?)```", re.DOTALL)


def shell(script, folder, stack):
    return run(["sh", "-ec", script], folder, PATH=f"{Path(sys.executable).parent}:{os.environ['PATH']}", **stack)


@pytest.mark.slow
def test_the_tutorial(tmp_path):
    checked = 0
    with stack_up(tmp_path) as stack:
        for name, language, text in BLOCK.findall(PATHS["tutorial"].read_text()):
            if language == "sh":
                output = shell(text, tmp_path, stack)
            elif language == "text":
                for line in text.splitlines():
                    assert re.search(".*".join(map(re.escape, line.split("..."))), output), output
                checked += 1
            else:
                (tmp_path / name).write_text(text)
    assert checked == 3


@pytest.mark.slow
def test_the_project_from_init_runs_as_its_readme_says(tmp_path):
    run([*EMBERLOG, "init", "."], tmp_path)
    _, commands = re.findall(r"(?:^    .+\n)+", (tmp_path / "README.md").read_text(), re.MULTILINE)
    with stack_up(tmp_path) as stack:
        output = shell(commands, tmp_path, stack)
    assert sorted(re.findall(r'"id": "(p\d)", "status": "FAILED"', output)) == ["p2", "p5"]
    assert output.count("VALIDATED") == 3
