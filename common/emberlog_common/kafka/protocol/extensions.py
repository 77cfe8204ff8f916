"""Messages of our own, with API keys from 10000 up.

Locate tells where on the leader's disk a range of committed offsets lies, for readers on the same machine, or where in
the object store.

In the exactly-once sink, tasks begin attempts, and the driver commits the winners of a batch in one step. Its three
calls go to the sink id's transaction coordinator, and may be retried. SinkAudit and HoldCommits are about
transactions that span brokers. docs/internals/log.md has the rules of all five.

MirrorAppend stores another cluster's batches at their own offsets. docs/guide/apache-kafka.md has its rules.
"""

import socket
from functools import cache
from pathlib import Path

from emberlog_common.kafka.protocol.codec import Api
from emberlog_common.kafka.protocol.layout import Field

LOCATE = Api.extension(
    10000,
    "locate",
    request=(
        Field("topic", "string"),
        Field("partition", "int32"),
        Field("start_offset", "int64"),
        Field("end_offset", "int64"),  # exclusive
        Field("isolation_level", "int8"),
        Field("max_bytes", "int32"),  # a larger first batch is located whole
    ),
    response=(
        Field("error_code", "int16"),
        Field("topic_id", "uuid"),
        Field("leader_epoch", "int32", default=-1),
        Field("log_start_offset", "int64", default=-1),
        Field("high_watermark", "int64", default=-1),
        Field("last_stable_offset", "int64", default=-1),
        Field("machine", "string"),
        Field("next_offset", "int64", default=-1),
        Field(
            "ranges",  # whole batches, in offset order
            (
                Field("path", "string"),
                Field("device", "uint64"),
                Field("inode", "uint64"),
                Field("position", "int64"),
                Field("length", "int64"),
            ),
            array=True,
        ),
        Field("aborted_transactions", (Field("producer_id", "int64"), Field("first_offset", "int64")), array=True),
        Field("error_message", "string", nullable=True, tag=0),
        Field("url", "string", nullable=True, tag=1),  # of an object that holds the offsets, in place of `ranges`
        Field(
            "blocks",
            (Field("position", "int64"), Field("length", "int32"), Field("crc32c", "uint32")),
            array=True,
            tag=2,
        ),
    ),
)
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

MIRROR_SOURCE = "mirror.source"  # the topic setting that names what a topic is a copy of
CUT_OVER = "cut-over"  # how its value begins once the copy is an ordinary topic


def is_mirrored(mirror_source: str) -> bool:
    return bool(mirror_source) and mirror_source.partition("/")[0] != CUT_OVER


MIRROR_APPEND = Api.extension(
    10006,
    "mirror_append",
    request=(
        Field("topic", "string"),
        Field("partition", "int32"),
        Field("source", "string"),  # must be the topic's setting
        Field("start_offset", "int64"),  # where the source's log starts
        Field("timeout_ms", "int32"),
        Field("records", "records"),  # batches with no gap between them, and no producer ids
    ),
    response=(
        Field("error_code", "int16"),
        Field("error_message", "string", nullable=True),
        Field("end_offset", "int64", default=-1),  # committed, whether or not the batches went on from the log's end
    ),
)


@cache
def machine_identity() -> str:
    """Equal in two processes only if device and inode numbers mean the same to both."""
    try:
        return Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    except OSError:
        return socket.gethostname()
