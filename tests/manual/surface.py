"""Lists the public surface. `python -m tests.manual.surface` rewrites surface.txt."""

import inspect
from pathlib import Path
from unittest import mock

from fastapi import FastAPI
from typer.main import get_command

import emberlog
import emberlog.testing
from emberlog.cli.main import build
from emberlog.clients import ClientConfig
from emberlog.testing import fixtures
from emberlog_connectors.options import Options
from emberlog_connectors.sink.options import SinkOptions
from emberlog_connectors.source.options import SourceOptions
from emberlog_connectors.source.pruning import PRUNING_OPTION
from emberlog_connectors.source.rows import KafkaRowBuilder
from emberlog_orders.service.routes import create_app
from emberlog_pipelines.runtime.background import AppRun
from emberlog_registry.rest.routes import router as registry_routes

FILE = Path(__file__).with_name("surface.txt")
SOURCE = {"path": "data", "subscribe": "orders", "includeHeaders": "true", "badRecordColumn": "BAD_RECORD_COLUMN"}
_HOOKS = {"open", "parts", "reports_topic"}  # for Emberlog to call, and not for users


def names():
    return {
        f"{module.__name__}.{name}": getattr(module, name)
        for module in (emberlog, emberlog.toolkit, emberlog.testing)
        for name in module.__all__
    }


def commands(command=None, path="emberlog"):
    command = command or get_command(build())
    found = {path: command}
    for name, each in sorted(getattr(command, "commands", {}).items()):
        found |= commands(each, f"{path} {name}")
    return found


def parameters(command):
    return [each for each in command.params if not each.hidden]


def _options(kind, given):
    """A data source accepts the options that its parser asks for."""
    with mock.patch.object(Options, "text", autospec=True, side_effect=Options.text) as asked:
        kind.parse(given)
    return {call.args[1] for call in asked.call_args_list} - {PRUNING_OPTION}


def listing():
    columns = KafkaRowBuilder(SourceOptions.parse(SOURCE)).schema
    source, sink = _options(SourceOptions, SOURCE), _options(SinkOptions, {"path": "data"})
    sections = {
        "Python": [line for name, value in names().items() for line in _python(name, value)],
        "Pytest's fixtures": [name for name in dir(fixtures) if name.startswith("emberlog_")],
        "Commands": [" ".join([path, *map(_parameter, parameters(each))]) for path, each in commands().items()],
        "The source's columns": [f"{each.name} {each.dataType.simpleString()}" for each in columns],
        "The source's options": sorted(source - sink),
        "The sink's options": sorted(sink - source),
        "The options of both": sorted(source & sink),
        "The registry's routes": _routes(_registry()),
        "The shop's routes": _routes(create_app(None, None)),
    }
    return "\n".join("\n".join([f"# {title}", *lines, ""]) for title, lines in sections.items())


def _python(name, value):
    if not callable(value):
        yield name
    elif not inspect.isclass(value):
        yield name + _signature(value)
        if value is emberlog.client_config:
            yield from _members(f"{name}()", ClientConfig)
    else:
        yield name + (_signature(value) if inspect.isfunction(value.__init__) else "")
        yield from _members(name, value)
        if value is emberlog.App:
            yield from _members(f"{name}.start()", AppRun)


def _members(name, value):
    ours = [base for base in value.__mro__ if base.__module__.startswith("emberlog")]
    members = {each for base in ours for each in [*vars(base), *inspect.get_annotations(base)] if each[0] != "_"}
    for member in sorted(members - _HOOKS - set(inspect.signature(value.__init__).parameters)):
        found = getattr(value, member, None)
        yield f"{name}.{member}" + (_signature(found) if inspect.isroutine(found) else "")


def _signature(function):
    """Without types, whose spelling differs between Pythons."""
    parameters = [each for each in inspect.signature(function).parameters.values() if each.name != "self"]
    return str(inspect.Signature([each.replace(annotation=each.empty) for each in parameters]))


def _parameter(parameter):
    if parameter.param_type_name == "argument":
        text = parameter.name.upper() + "..." * (parameter.nargs == -1)
    else:
        text = "|".join([*parameter.opts, *parameter.secondary_opts]) + "=" * (not parameter.is_flag)
    return text if parameter.required else f"[{text}]"


def _registry():
    app = FastAPI()
    app.include_router(registry_routes)
    return app


def _routes(app):
    return [
        f"{method.upper()} {path}"
        + "".join(f" ?{each['name']}" for each in route.get("parameters", ()) if each["in"] == "query")
        for path, routes in sorted(app.openapi()["paths"].items())
        for method, route in sorted(routes.items())
    ]


if __name__ == "__main__":
    FILE.write_text(listing())
