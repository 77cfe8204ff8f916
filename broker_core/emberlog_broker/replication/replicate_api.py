"""Replicate: a follower's fetch.

A full request opens a session. Later ones name only the partitions whose position has moved, and answers only those
with news, so that idle partitions cost nothing.
"""

from emberlog_common.kafka.protocol.api import Api
from emberlog_common.kafka.protocol.layout import Field

REPLICATE = Api.extension(
    10010,
    "replicate",
    request=(
        Field("node_id", "int32"),
        Field("broker_epoch", "int64"),
        Field("session_id", "int64"),
        Field("is_full", "bool"),
        Field("max_wait", "int32"),
        Field(
            "partitions",
            (
                Field("topic_id", "uuid"),
                Field("partition", "int32"),
                Field("leader_epoch", "int32"),
                Field("offset", "int64"),
                Field("last_epoch", "int32"),
                Field("log_start_offset", "int64"),
                Field("cleaned_offset", "int64"),
            ),
            array=True,
        ),
    ),
    response=(
        Field("error_code", "int16"),
        Field(
            "partitions",
            (
                Field("topic_id", "uuid"),
                Field("partition", "int32"),
                Field("error_code", "int16"),  # takes the partition out of the session
                Field("high_watermark", "int64"),
                Field("log_start_offset", "int64"),
                Field("cleaned_by_all", "int64"),
                Field("diverging_epoch", "int32", default=-1),
                Field("diverging_offset", "int64", default=-1),
                Field("records", "records"),
            ),
            array=True,
        ),
    ),
)
