"""Records that should be read and are gone: an error, or with failOnDataLoss=false a warning.

The user of an App or a connector sets no options, and is told of `SKIP_VARIABLE` in their place.
"""

import logging
import os

from emberlog_common.errors import SettingError
from emberlog_common.kafka.client.cluster import TopicPartition
from emberlog_connectors.errors import DataLossError

SKIP_VARIABLE = "EMBERLOG_SKIP_LOST_RECORDS"
ADVICE_OPTION = "emberlog.loss.advice"  # for Emberlog's own queries, and not for users
OPTION_ADVICE = "Set failOnDataLoss to false to go on without the missing records"

_logger = logging.getLogger("emberlog.source")


def job_options() -> dict[str, str]:
    """Returns the options about lost records for a source of an App or a connector."""
    skips = os.environ.get(SKIP_VARIABLE, "").lower() or "false"
    if skips not in ("true", "false"):
        raise SettingError(f"{SKIP_VARIABLE} must be true or false, not {os.environ[SKIP_VARIABLE]!r}")
    advice = f"To go on from the first record that is there now, run the job once with {SKIP_VARIABLE}=true"
    return {"failOnDataLoss": str(skips == "false"), ADVICE_OPTION: advice}


def report_loss(what: str, fail: bool, advice: str = OPTION_ADVICE) -> None:
    if fail:
        raise DataLossError(f"{what}. {advice}" if advice else what)
    _logger.warning("%s. Going on, because failOnDataLoss is false", what)


def deleted(partition: TopicPartition, start: int, end: int) -> str:
    return f"offsets {start}-{end - 1} of {partition} were deleted before they were read"


def beyond_end(partition: TopicPartition, wanted: int, end: int) -> str:
    return f"{partition} ends at offset {end}, before the expected offset {wanted}"
