"""The errors that a user can cause or mend."""


class EmberlogError(Exception):
    """The base of Emberlog's errors. Its message is one line that names the cause, and is printed with no traceback.

    >>> try:
    ...     Serving(allowed_hosts="example.org")
    ... except EmberlogError as error:
    ...     print(error)
    allowed_hosts takes a list of names, not a string
    """


class FinalError(EmberlogError):
    """A second try would fail in the same way, so a query that raises it is not restarted."""


class SettingError(EmberlogError):
    """A setting is unknown or has a wrong value, or its file can't be read."""


class DefinitionError(FinalError):
    """An application or a validator is declared wrongly."""


class StateError(FinalError):
    """A checkpoint holds something that this code can't go on from."""


class JobError(FinalError):
    """A streaming query failed, or must not go on."""
