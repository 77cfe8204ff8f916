"""The manual as a whole: its blocks, its links, and the commands that it names."""

import argparse
import importlib.util
import re
import runpy
import subprocess
from unittest import mock

import pytest

from tests.manual import reference, surface
from tests.manual.blocks import CHECKED, ROWS, SHOWN
from tests.manual.pages import PATHS, anchors_of, blocks_of, find, prose_of
from tests.manual.reader import lines_of
from tests.support.processes import ROOT

COMMANDS = surface.commands()


@pytest.mark.parametrize("page", PATHS)
def test_every_block_has_one_row(page):
    listed = [find(page, text) for name, _, texts in ROWS if name == page for text in texts]
    assert sorted(listed) == sorted(blocks_of(page)), "name the test that runs it in tests/manual/blocks.py"


def test_every_row_names_a_test_or_has_nothing_to_run():
    sources = "".join(path.read_text() for path in (ROOT / "tests").rglob("test_*.py"))
    for page, test, texts in ROWS:
        if test == SHOWN:
            assert {find(page, text).language for text in texts} <= {"text", "json", "mermaid"}, page
        else:
            assert f"\ndef {test}(" in sources, test


def test_every_page_is_listed_and_every_link_leads_somewhere():
    broken, listed = [], {"README"}
    for page, path in PATHS.items():
        for file, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", prose_of(page)):
            target = path.parent / file if file else path
            if not target.exists() or (anchor and anchor not in anchors_of(target.stem)):
                broken.append(f"{page}: {file}#{anchor}")
            if page == "README":
                listed.add(target.stem)
    assert (broken, PATHS.keys() - listed) == ([], set())


def test_every_page_that_the_code_names_exists():
    folders = ["benchmarks", "broker_core", "conf", "connectors", "emberlog", "jobs", "pipelines", "schema_registry"]
    files = [
        path
        for name in folders
        for path in (ROOT / name).rglob("*.*")
        if path.suffix in (".py", ".toml", ".properties")
    ]
    named = {ROOT / page for path in files for page in re.findall(r"docs/[\w/-]+\.md", path.read_text())}
    assert named <= set(PATHS.values())


@pytest.mark.parametrize("page", PATHS)
def test_a_command_in_a_sentence_exists_with_its_flags(page):
    for text in re.findall(r"`(emberlog\s[^`]*)`", prose_of(page)):
        words = re.sub(r"--client-config \S+", "", text).split()
        command, rest = command_of(words)
        if hasattr(command, "commands"):
            assert not rest or not rest[0].islower(), text
        flags = {flag for parameter in command.params for flag in parameter.opts}
        assert {word for word in rest if word.startswith("--")} <= flags, text


@pytest.mark.parametrize("row", [row for row in ROWS if row[1] == CHECKED], ids=lambda row: row[0])
def test_a_command_that_is_too_big_to_run_has_real_options(row):
    page, _, (text,) = row
    script = find(page, text).text
    subprocess.run(["sh", "-n"], input=script, text=True, check=True)
    for words in lines_of(script):
        check_command(words)


def command_of(words):
    length = max(count for count in (1, 2, 3) if count <= len(words) and " ".join(words[:count]) in COMMANDS)
    return COMMANDS[" ".join(words[:length])], words[length:]


def check_command(words):
    variables = [word.partition("=")[0] for word in words if word.startswith("EMBERLOG_")]
    match [word.removeprefix(".venv/bin/") for word in words if not word.startswith("EMBERLOG_")]:
        case ["emberlog", *arguments]:
            command, rest = command_of(["emberlog", *arguments])
            assert not hasattr(command, "commands")
            command.make_context("emberlog", rest)
        case ["make", target]:
            assert f"\n{target}:" in (ROOT / "Makefile").read_text()
        case ["python", "-m", module]:
            assert importlib.util.find_spec(module)
        case ["python", "-m", module, *arguments]:
            assert set(parsed_by(module, arguments).names) <= set(runpy.run_module(module)["BENCHMARKS"])
        case ["pytest", *_, file, "-k", name]:
            assert all(text in (ROOT / file).read_text() for text in (name, *variables))
        case ["export"]:
            settings = (ROOT / "conf/app.toml").read_text()
            assert all(f"\n{name.removeprefix('EMBERLOG_').lower()} = " in settings for name in variables)
        case ["spark-submit", *arguments]:  # a slow test submits with the same options
            used = (ROOT / "tests/end_to_end/test_spark_cluster.py").read_text()
            names = [word.partition("=")[0] for word in arguments if re.match(r"--|spark\.", word)]
            assert [name for name in names if f'"{name}"' not in used] == []
        case [program, *_]:
            assert program in ("pip", "rm", "tar", "zip")


def parsed_by(module, arguments):
    """Runs the program as far as its own parser."""

    class Parsed(Exception):
        pass

    def stop(parser):
        raise Parsed(parse(parser, arguments))

    parse = argparse.ArgumentParser.parse_args
    with mock.patch.object(argparse.ArgumentParser, "parse_args", stop), pytest.raises(Parsed) as stopped:
        runpy.run_module(module, run_name="__main__")
    return stopped.value.args[0]


def test_the_python_reference_is_current():
    assert reference.FILE.read_text() == reference.page(), "run python -m tests.manual.reference"
