"""Two calls about transactions that span brokers. docs/transactions.md has the rules."""

from emberlog_common.kafka.protocol.api import Api
from emberlog_common.kafka.protocol.layout import Field

SINK_AUDIT = Api.extension(
    10004,
    "sink_audit",
    request=(
        Field("fsync", "bool"),
        Field("topics", (Field("name", "string"), Field("partitions", "int32", array=True)), array=True),
        Field("producers", (Field("producer_id", "int64"), Field("producer_epoch", "int16")), array=True),
    ),
    response=(
        Field("error_code", "int16"),
        Field("record_counts", "int64", array=True),  # of each producer, in all those partitions together
    ),
)

HOLD_COMMITS = Api.extension(
    10005,
    "hold_commits",
    request=(
        Field("hold_id", "uuid"),
        Field("duration_ms", "int32"),  # 0 ends the hold
    ),
    response=(
        Field("error_code", "int16"),
        Field("error_message", "string", nullable=True),
        Field("partitions", "int32", array=True),  # of __transaction_state, held without a break since it began
    ),
)
