"""Every public class has an example that runs, and every public callable documents its arguments.

An example may use the public names without importing them. It runs in an empty folder, and finds a broker and a
registry as it would find `emberlog up`. Arguments are listed under `Args:`; one or two may be named in backticks.
"""

import doctest
import inspect
import pkgutil
import re

from tests.manual import surface

NAMES = re.findall(r"(?m)^emberlog\.[\w.]+", surface.FILE.read_text())
FLAGS = doctest.ELLIPSIS | doctest.IGNORE_EXCEPTION_DETAIL


def undocumented(function, docstring):
    arguments = [name for name in inspect.signature(function).parameters if name != "self"]
    listed = re.findall(r"(?m)^ +(\w+): ", docstring.partition("Args:\n")[2].partition("\n\n")[0])
    in_prose = re.findall(r"`(\w+)`", docstring) if len(arguments) <= 2 else []
    return set(arguments) ^ set(listed) if listed else set(arguments) - set(in_prose)


def test_the_public_docstrings_are_complete_and_their_examples_run(reader, spark, subtests):
    public = {name.rpartition(".")[2]: value for name, value in surface.names().items()}
    for name in NAMES:
        owner, _, member = name.rpartition(".")
        value = getattr(pkgutil.resolve_name(owner), member, None)
        if inspect.isroutine(value):
            # The methods that Table inherits are compiled, and the class describes them.
            docstring = public["Table"].__doc__ if owner == "emberlog.Table" else value.__doc__
            with subtests.test(name):
                assert docstring
                assert not undocumented(value, docstring)
        elif inspect.isclass(value):
            example = doctest.DocTestParser().get_doctest(value.__doc__ or "", public, name, None, None)
            example.globs["__name__"] = "__main__"
            with subtests.test(name):
                assert not (inspect.isfunction(value.__init__) and undocumented(value.__init__, example.docstring))
                failed, attempted = doctest.DocTestRunner(verbose=False, optionflags=FLAGS).run(example)
                assert attempted, "it has no example"
                assert not failed
