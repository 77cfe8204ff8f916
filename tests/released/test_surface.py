"""The public surface may grow, and must contain that of each release."""

from pathlib import Path

import pytest

from tests.manual import surface
from tests.released.promises import breaks

LISTING = """\
# Python
emberlog.App(name, size=1, *, once=False, key, url=<factory>)
emberlog.App.url
emberlog.Table
emberlog.Table.get(key, /)

# Commands
emberlog topic grow TOPIC [FILES...] --to|-t= [--wait=] [--json]

# The source's columns
offset bigint

# The source's options
assign

# The options of both
path

# The shop's routes
GET /orders ?q ?limit
"""


def after(old, new):
    assert LISTING.count(old) == 1
    return breaks(LISTING, LISTING.replace(old, new))


@pytest.mark.parametrize("file", sorted(Path(__file__).parent.glob("*/surface.txt")), ids=lambda file: file.parent.name)
def test_the_surface_contains_the_released_one(file):
    assert breaks(file.read_text(), surface.listing()) == []


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("emberlog.App.url\n", "emberlog.App.url\nemberlog.App.stop(when)\n"),
        ("emberlog.App.url\n", "emberlog.App.url\nemberlog.config().admin(settings=None)\n"),
        ("size=1,", "size=1, depth=2,"),
        ("once=False, key", "key=None, quiet=True, once=False"),
        ("*, once=False,", "once=False, *,"),
        ("key, /", "key, default=None"),
        ("emberlog.Table\n", "emberlog.Table(size=0)\n"),
        ("[--json]", "[--quiet] [--json|-j]\nemberlog topic shrink TOPIC"),
        ("TOPIC [FILES...] --to|-t=", "[TOPIC...] [FILES...] [--to|-t=]"),
        ("assign\n\n# The options of both", "\n# The options of both\nassign"),
        ("?q", "?sku ?q"),
    ],
)
def test_growth_is_allowed(old, new):
    assert after(old, new) == []


@pytest.mark.parametrize(
    ("old", "new", "complaint"),
    [
        ("emberlog.App.url\n", "", "emberlog.App.url is gone"),
        ("App.url", "App.url()", "no longer is an attribute"),
        ("once=False, ", "", "no longer takes once by name"),
        ("(name", "(title", "no longer takes name by name"),
        ("size=1,", "depth=2, size=1,", "no longer takes size as argument 2"),
        ("size=1, *", "*, size=1", "no longer takes size as argument 2"),
        ("(name,", "(name, /,", "no longer takes name by name"),
        ("size=1", "size=2", "no longer defaults size to 1"),
        ("once=False", "once", "now requires once"),
        ("key, url", "key, id, url", "now requires id"),
        ("emberlog.Table\n", "emberlog.Table(size)\n", "now requires size"),
        ("topic grow", "topic widen", "emberlog topic grow is gone"),
        (" [--json]", "", "no longer takes --json"),
        ("|-t", "", "no longer takes -t"),
        ("[--json]", "[--json=]", "no longer takes --json without a value"),
        ("[--wait=]", "--wait=", "now requires --wait"),
        ("TOPIC [FILES...]", "[FILES...] TOPIC", "no longer takes TOPIC as argument 1"),
        ("FILES...", "FILES", "no longer takes many FILES"),
        ("bigint", "int", "offset bigint is gone"),
        ("assign\n", "", "source's option assign is gone"),
        ("# The options of both\n", "", "sink's option path is gone"),
        ("GET", "POST", "GET /orders is gone"),
        (" ?q", "", "no longer takes ?q"),
    ],
)
def test_a_break_is_caught(old, new, complaint):
    assert complaint in "\n".join(after(old, new))
