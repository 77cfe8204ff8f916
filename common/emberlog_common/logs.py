"""What a process logs, and in what form: warnings and errors as text, unless told otherwise."""

import json
import logging
import os
import sys
from datetime import UTC, datetime
from enum import StrEnum, auto
from types import TracebackType
from typing import TypeVar

from emberlog_common.errors import EmberlogError

FORMAT_VARIABLE = "EMBERLOG_LOG_FORMAT"
LEVEL_VARIABLE = "EMBERLOG_LOG_LEVEL"

E = TypeVar("E", bound=StrEnum)

# Their debug output holds requests, and with them credentials and users' records.
_TALKATIVE = ("asyncio", "httpcore", "httpx", "kazoo", "py4j", "uvicorn")


class LogFormat(StrEnum):
    text = auto()
    json = auto()


class LogLevel(StrEnum):
    debug = auto()
    info = auto()
    warning = auto()
    error = auto()


class JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        entry = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname,
            "logger": record.name,
            "message": record.getMessage(),
        }
        if record.exc_info:
            entry["exception"] = self.formatException(record.exc_info)
        return json.dumps(entry)


class _Stderr(logging.Handler):
    """Looks the stream up each time, as a progress bar replaces it for a while."""

    def emit(self, record: logging.LogRecord) -> None:
        try:
            sys.stderr.write(self.format(record) + "\n")
            sys.stderr.flush()
        except Exception:
            self.handleError(record)


def configure(format: LogFormat, level: LogLevel) -> None:
    """Sends this process's log to stderr."""
    handler, root = _Stderr(), logging.getLogger()
    text = logging.Formatter("%(asctime)s %(levelname)s %(message)s")
    handler.setFormatter(JsonFormatter() if format is LogFormat.json else text)
    root.handlers = [*(each for each in root.handlers if not isinstance(each, _Stderr)), handler]
    root.setLevel(level.upper())
    for name in _TALKATIVE:
        logging.getLogger(name).setLevel(max(root.level, logging.WARNING))
    logging.captureWarnings(format is LogFormat.json)


def configure_if_asked() -> None:
    """For a user's own program, whose logging is left alone unless the environment says otherwise."""
    if os.environ.get(FORMAT_VARIABLE) or os.environ.get(LEVEL_VARIABLE):
        configure(_choice(FORMAT_VARIABLE, LogFormat.text), _choice(LEVEL_VARIABLE, LogLevel.warning))


def is_json() -> bool:
    return any(isinstance(handler.formatter, JsonFormatter) for handler in logging.getLogger().handlers)


def say(message: str, level: int = logging.INFO, *, prefix: str = "") -> None:
    """Tells the user something, whatever the log's level: as a bare line, unless the log is JSON."""
    if is_json():
        logging.root.callHandlers(logging.LogRecord("emberlog", level, "", 0, message, None, None))
    else:
        print(prefix + message, file=sys.stderr, flush=True)


def report_failure(kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
    """A `sys.excepthook`. An `EmberlogError` takes one line, because a traceback would only bury the user's mistake."""
    if isinstance(error, EmberlogError):
        say(str(error), logging.ERROR, prefix="error: ")
    elif is_json():
        logging.getLogger("emberlog").error("the job failed", exc_info=error)
    else:
        sys.__excepthook__(kind, error, trace)


def flags_for_child() -> list[str]:
    """Makes a server that this process starts log as this one does."""
    level = next(
        (each for each in LogLevel if logging.getLevelName(each.upper()) >= logging.root.level), LogLevel.error
    )
    return [f"--log-format={LogFormat.json if is_json() else LogFormat.text}", f"--log-level={level}"]


def _choice(variable: str, default: E) -> E:
    try:
        return type(default)(os.environ.get(variable, "").lower() or default)
    except ValueError:
        raise EmberlogError(f"{variable} is one of {', '.join(type(default))}, not {os.environ[variable]!r}") from None
