"""Gives each bucket a Spark partition of its own.

Spark places a group by the Murmur3 hash of its key, which would put some buckets together and leave cores idle. So a
bucket goes by a label: the smallest number that Spark sends to the partition with the bucket's index. Labels are keys
in the checkpoint, and must never change.
"""

from functools import cache
from itertools import count

_SPARK_SEED = 42
_MASK = 0xFFFFFFFF


@cache
def labels(buckets: int) -> tuple[int, ...]:
    found: dict[int, int] = {}
    for label in count():
        found.setdefault(spark_hash(label) % buckets, label)
        if len(found) == buckets:
            break
    return tuple(found[bucket] for bucket in range(buckets))


def spark_hash(number: int) -> int:
    """Spark's `hash` of an int."""
    mixed = _rotate(number * 0xCC9E2D51, 15) * 0x1B873593 & _MASK
    state = (_rotate(_SPARK_SEED ^ mixed, 13) * 5 + 0xE6546B64 & _MASK) ^ 4
    state = (state ^ state >> 16) * 0x85EBCA6B & _MASK
    state = (state ^ state >> 13) * 0xC2B2AE35 & _MASK
    state ^= state >> 16
    return state - (state >> 31 << 32)


def _rotate(number: int, bits: int) -> int:
    number &= _MASK
    return (number << bits | number >> 32 - bits) & _MASK
