from emberlog_common.errors import EmberlogError


class OptionError(EmberlogError):
    """A data source's option is unknown, missing or wrong."""


class DataLossError(EmberlogError):
    """Records that a query should read are no longer in the log."""


class BadDataError(EmberlogError):
    """A record can't be read as asked, or a row can't be written."""
