from emberlog_connectors.source.broker_logs import BrokerLogs
from emberlog_connectors.source.logs import Access, Logs


def open_logs(access: Access, *, known_to_exist: bool = False) -> Logs:
    if access.directory:
        from emberlog_connectors.source.directory_logs import DirectoryLogs  # only this needs the log's code

        return DirectoryLogs(access, access.directory)
    return BrokerLogs(access, known_to_exist)
