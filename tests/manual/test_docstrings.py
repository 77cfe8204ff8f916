"""Every public class has an example, every example runs, and every public callable documents its arguments.

An example may use the public names without importing them. It runs in an empty folder, and finds a broker and a
registry as it would find `emberlog up`. Arguments are listed under `Args:`; one or two may be named in backticks.
"""

import doctest
import inspect
import pkgutil
import re

from emberlog.clients import ClientConfig
from tests.manual import surface

LISTED = surface.FILE.read_text().replace("client_config().", "clients.ClientConfig.")
NAMES = ["emberlog.clients.ClientConfig", *re.findall(r"(?m)^emberlog\.[\w.]+", LISTED)]
FLAGS = doctest.ELLIPSIS | doctest.IGNORE_EXCEPTION_DETAIL


def wrongly_documented(function, docstring):
    """Returns the arguments that the docstring lacks, and those that it lists and the function lacks."""
    arguments = set(inspect.signature(function).parameters) - {"self"}
    if listed := re.findall(r"(?m)^ +(\w+): ", docstring.partition("Args:\n")[2].partition("\n\n")[0]):
        return arguments ^ set(listed)
    return arguments - set(re.findall(r"`(\w+)`", docstring) if len(arguments) <= 2 else [])


def test_the_public_docstrings_are_complete_and_their_examples_run(reader, spark, subtests):
    public = {name.rpartition(".")[2]: value for name, value in surface.names().items()}
    for name in NAMES:
        owner, _, member = name.rpartition(".")
        value = getattr(pkgutil.resolve_name(owner), member, None)
        if not callable(value):
            continue
        # The methods that Table inherits are compiled, and the class describes them.
        docstring = (public["Table"] if owner == "emberlog.Table" else value).__doc__
        is_class = inspect.isclass(value)
        with subtests.test(name):
            assert docstring
            if not is_class or (inspect.isfunction(value.__init__) and value is not ClientConfig):
                assert not wrongly_documented(value.__init__ if is_class else value, docstring)
            example = doctest.DocTestParser().get_doctest(docstring, {**public, "__name__": "__main__"}, name, None, 0)
            assert example.examples or not is_class
            assert not doctest.DocTestRunner(verbose=False, optionflags=FLAGS).run(example).failed
