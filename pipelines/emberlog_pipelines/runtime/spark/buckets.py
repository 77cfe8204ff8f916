"""Gives each bucket a Spark partition of its own.

Spark places a group by the Murmur3 hash of its key, which would put some buckets together and leave cores idle. So a
bucket goes by a label: the smallest number that Spark sends to the partition with the bucket's index. Labels are keys
in the checkpoint, and must never change.
"""

from functools import cache
from itertools import count

from emberlog_connectors.spark_internals.tuning import shuffle_partition_of


@cache
def labels(buckets: int) -> tuple[int, ...]:
    found: dict[int, int] = {}
    for label in count():
        found.setdefault(shuffle_partition_of(label, buckets), label)
        if len(found) == buckets:
            break
    return tuple(found[bucket] for bucket in range(buckets))
