"""Makes docs/reference/python.md from the public docstrings. `python -m tests.manual.reference` rewrites it."""

import inspect
import re
import textwrap

from emberlog.clients import ClientConfig
from emberlog_pipelines.runtime.background import AppRun
from tests.manual import surface
from tests.support.processes import ROOT

FILE = ROOT / "docs/reference/python.md"
_HEAD = """# Python reference

This page is made from the docstrings of every public name, and the tests run each example. The examples leave out their
imports: a heading gives the module of its name. To change the page, change a docstring and run
`python -m tests.manual.reference`.
"""
_RETURNED = {"emberlog.App.start()": AppRun, "emberlog.client_config()": ClientConfig}


def page():
    names, sections = surface.names(), [_HEAD]
    for line in surface.listing().split("\n\n")[0].splitlines()[1:]:
        owner, member, signature = re.fullmatch(r"((?:[\w.]|\(\)(?=\.))+)\.(\w+)(.*)", line).groups()
        holder = _RETURNED.get(owner) or names.get(owner)
        is_member = inspect.isclass(holder)
        value = getattr(holder, member, None) if is_member else names[f"{owner}.{member}"]
        if (callable(value) or isinstance(value, property)) and value.__doc__:
            title = f"### {owner.rpartition('emberlog.')[2]}.{member}" if is_member else f"## {owner}.{member}"
            call = f"`{member}{signature}`\n\n" if signature.startswith("(") else ""
            sections.append(f"{title}\n\n{call}{_as_markdown(inspect.getdoc(value))}\n")
    return "\n".join(sections)


def _as_markdown(docstring):
    paragraphs = []
    for paragraph in docstring.split("\n\n"):
        title, _, rest = paragraph.partition("\n")
        if paragraph.startswith(">>>"):
            paragraph = textwrap.indent(paragraph, "    ")
        elif re.fullmatch(r"\w+:", title):
            items = re.sub(r"(?m)^(\*?\w+): ", r"- `\1`: ", textwrap.dedent(rest))
            paragraph = f"{title.replace('Args', 'Arguments')}\n\n{items}"
        paragraphs.append(paragraph)
    return "\n\n".join(paragraphs)


if __name__ == "__main__":
    FILE.write_text(page())
