"""Opens the logs that a source reads: through a broker, or straight from a data directory."""

from emberlog_connectors.source.broker_logs import BrokerLogs
from emberlog_connectors.source.logs import LogAccess, Logs


def open_logs(access: LogAccess, *, known_to_exist: bool = False) -> Logs:
    if access.directory:
        from emberlog_connectors.source.directory_logs import DirectoryLogs  # only this needs the log's code

        return DirectoryLogs(access, access.directory)
    return BrokerLogs(access, known_to_exist)
