"""Locate: where on the leader's disk a range of committed offsets lies, for readers on the same machine."""

import socket
from functools import cache
from pathlib import Path

from emberlog_common.kafka.protocol.api import Api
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
    ),
)


@cache
def machine_identity() -> str:
    """Equal in two processes only if device and inode numbers mean the same to both."""
    try:
        return Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    except OSError:
        return socket.gethostname()
