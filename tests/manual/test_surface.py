"""What is public changes only on purpose, and the manual teaches all of it."""

import re

from tests.manual import surface
from tests.manual.pages import PATHS, blocks_of, prose_of


def code_in(page):
    spans = [text for _, text in re.findall(r"(?s)(`+)(.+?)\1", prose_of(page))]
    return "\n".join([*spans, *(block.text for block in blocks_of(page))])


def taught_code():
    """The Python reference is made from the surface itself, so it proves nothing."""
    return [code_in(page) for page in PATHS if page != "python"]


def test_the_public_surface_is_the_listed_one():
    assert surface.listing() == surface.FILE.read_text(), "if you mean it, run: python -m tests.manual.surface"


def test_every_name_and_member_is_taught():
    words = set(re.findall(r"\w+", "\n".join(taught_code())))
    names = re.findall(r"^emberlog\.(?:[\w.]|\(\)(?=\.))+", surface.listing(), re.MULTILINE)
    assert [name for name in names if name.rpartition(".")[2] not in words] == []


def test_every_command_is_taught():
    """A subcommand may stand alone, on a page that names its group."""
    pages = taught_code()

    def is_taught(path):
        group, _, last = path.rpartition(" ")
        start = rf"^(?:emberlog )?{path.removeprefix('emberlog ')}\b"
        alone = rf"^{last}\b"
        return any(
            path in code
            or re.search(start, code, re.MULTILINE)
            or (group in code and re.search(alone, code, re.MULTILINE))
            for code in pages
        )

    assert [path for path in surface.commands() if not is_taught(path)] == []


def test_every_flag_is_taught():
    words = set(re.findall(r"[\w-]+", "\n".join(taught_code())))
    untaught = [
        f"{path} {parameter.opts[0]}"
        for path, command in surface.commands().items()
        for parameter in surface.parameters(command)
        if parameter.param_type_name == "option" and words.isdisjoint(parameter.opts)
    ]
    assert untaught == []
