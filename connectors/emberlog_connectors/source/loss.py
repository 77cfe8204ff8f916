"""Records that should be read and are gone: an error, or with failOnDataLoss=false a warning."""

import logging

from emberlog_common.kafka.client.cluster import TopicPartition
from emberlog_connectors.errors import DataLossError

_logger = logging.getLogger("emberlog.source")


def report_loss(what: str, fail: bool) -> None:
    if fail:
        raise DataLossError(f"{what}. Set failOnDataLoss to false to go on without the missing records")
    _logger.warning("%s. Going on, because failOnDataLoss is false", what)


def deleted(partition: TopicPartition, start: int, end: int) -> str:
    return f"offsets {start}-{end - 1} of {partition} were deleted before they were read"


def beyond_end(partition: TopicPartition, wanted: int, end: int) -> str:
    return f"{partition} ends at offset {end}, before the expected offset {wanted}"
