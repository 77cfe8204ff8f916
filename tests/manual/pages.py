"""The manual's pages, and the fenced blocks in them."""

import re
from typing import NamedTuple

from tests.support.processes import ROOT

PATHS = {path.stem: path for path in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*/*.md"))]}
_FENCED = re.compile(r"^ *```(\w*)\n(.*?)^ *```$", re.DOTALL | re.MULTILINE)


class Block(NamedTuple):
    language: str
    text: str


def blocks_of(page):
    return [Block(*found) for found in _FENCED.findall(PATHS[page].read_text())]


def commands_in(page, start):
    """The page's lines that run `emberlog` with this start, without that first word."""
    lines = re.findall(f"^emberlog ({start} .*)$", PATHS[page].read_text(), re.MULTILINE)
    assert lines, f"{page} has no line `emberlog {start}`"
    return lines


def prose_of(page):
    return _FENCED.sub("", PATHS[page].read_text())


def find(page, start):
    """The page's one block that starts so, or else its one block that has this text."""
    blocks = blocks_of(page)
    found = [each for each in blocks if each.text.startswith(start)] or [each for each in blocks if start in each.text]
    assert len(found) == 1, f"{len(found)} blocks of {page} have {start!r}"
    return found[0]


def anchors_of(page):
    """As GitHub makes them."""
    anchors = []
    for heading in re.findall(r"^#+ (.*)", prose_of(page), re.MULTILINE):
        anchors.append(re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-"))
    return anchors
