"""Compares two listings of the public surface, as tests/manual/surface.py writes them.

A listing becomes facts about its names. A later listing contains an earlier one if it keeps every fact, and requires
nothing more of a caller.
"""

import ast
import re

_REQUIRES = "requires "
_SIDES = {
    "The source's options": ["source"],
    "The sink's options": ["sink"],
    "The options of both": ["source", "sink"],
}


def breaks(released, present):
    """Returns a line for each way in which a program written for `released` could fail with `present`."""
    found, now = [], _facts(present)
    for name, before in _facts(released).items():
        if name not in now:
            found.append(f"{name} is gone")
            continue
        found += [f"{name} no longer {fact}" for fact in before - now[name] if not fact.startswith(_REQUIRES)]
        found += [f"{name} now {fact}" for fact in now[name] - before if fact.startswith(_REQUIRES)]
    return sorted(found)


def _facts(listing):
    facts = {}
    for line in filter(None, listing.splitlines()):
        if line.startswith("# "):
            section = line[2:]
        elif section == "Python":
            name = re.match(r"(\(\)\.|[\w.])+", line)[0]  # f().g is a member of what f returns
            facts[name] = set(_python(name, line.removeprefix(name)))
        elif section == "Commands":
            name = re.match(r"emberlog( [a-z][\w-]*)*", line)[0]
            facts[name] = set(_command(line.removeprefix(name).split()))
        elif section.endswith("routes"):
            route, *parameters = line.split(" ?")
            facts[f"{section}: {route}"] = {f"takes ?{each}" for each in parameters}
        elif section in _SIDES:
            facts |= {f"The {side}'s option {line}": set() for side in _SIDES[section]}
        else:
            facts[f"{section}: {line}"] = set()
    return facts


def _python(name, signature):
    if not name.rpartition(".")[2][0].isupper():  # a class is listed without brackets until it has an __init__
        yield "is a function" if signature else "is an attribute"
    given = ast.parse(f"def f{signature.replace('<factory>', 'factory') or '()'}: ...").body[0].args
    positional = given.posonlyargs + given.args
    defaults = [None] * (len(positional) - len(given.defaults)) + given.defaults + given.kw_defaults
    for index, (each, default) in enumerate(zip(positional + given.kwonlyargs, defaults, strict=True)):
        if index < len(positional):
            yield f"takes {each.arg} as argument {index + 1}"
        if each not in given.posonlyargs:
            yield f"takes {each.arg} by name"
        yield f"defaults {each.arg} to {ast.unparse(default)}" if default else _REQUIRES + each.arg
    yield from (f"takes {stars}" for stars, each in (("*args", given.vararg), ("**kwargs", given.kwarg)) if each)


def _command(words):
    arguments = 0
    for word in words:
        text = word.strip("[]")
        spellings = text.rstrip("=.").split("|")
        if text.startswith("-"):
            yield from (f"takes {each} {'with' if text.endswith('=') else 'without'} a value" for each in spellings)
        else:
            arguments += 1
            yield f"takes {spellings[0]} as argument {arguments}"
            if text.endswith("..."):
                yield f"takes many {spellings[0]}"
        if word == text:
            yield _REQUIRES + spellings[0]
