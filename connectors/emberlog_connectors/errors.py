from emberlog_common.errors import FinalError


class OptionError(FinalError):
    """A data source's option is unknown, missing or wrong."""


class DataLossError(FinalError):
    """Records that a query should read are no longer in the log."""


class BadDataError(FinalError):
    """A record can't be read as asked, or a row can't be written."""


def at(path: str, problem: str) -> str:
    return f"field {path}: {problem}" if path else problem
