"""The exactly-once sink: tasks begin attempts, and the driver commits the winners of a batch in one step.

All three calls go to the sink id's transaction coordinator, and may be retried. docs/transactions.md has the rules.
"""

from emberlog_common.kafka.protocol.api import Api
from emberlog_common.kafka.protocol.layout import Field

_CALLER = (
    Field("sink_id", "string"),
    Field("run_id", "string"),
    Field("one_off", "bool"),  # forget the sink soon after its last call
)
_OUTCOME = (
    Field("error_code", "int16"),
    Field("error_message", "string", nullable=True),
    Field("last_batch_id", "int64", default=-1),  # the last one committed
)

SINK_BEGIN = Api.extension(
    10001,
    "sink_begin",
    request=(
        *_CALLER,
        Field("batch_id", "int64"),
        Field("timeout_ms", "int32"),  # the attempt expires when the whole sink has been silent for this long
        Field("topics", (Field("name", "string"), Field("partitions", "int32", array=True)), array=True),
    ),
    response=(
        *_OUTCOME,
        Field("already_committed", "bool"),  # then no attempt has begun, and there is nothing to write
        Field("producer_id", "int64", default=-1),
        Field("producer_epoch", "int16", default=-1),
    ),
)

SINK_COMMIT = Api.extension(
    10002,
    "sink_commit",
    request=(
        *_CALLER,
        Field("batch_id", "int64"),
        Field("fsync", "bool", default=True),
        Field(
            "winners",
            (
                Field("producer_id", "int64"),
                Field("producer_epoch", "int16"),
                Field("record_count", "int64", default=-1),  # what the attempt wrote; -1 leaves it unchecked
            ),
            array=True,
        ),
    ),
    response=(*_OUTCOME, Field("already_committed", "bool")),
)

SINK_ABORT = Api.extension(10003, "sink_abort", request=_CALLER, response=_OUTCOME)
