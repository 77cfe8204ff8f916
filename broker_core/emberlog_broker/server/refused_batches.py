"""Keeps a producer's batch from overtaking one that was just refused.

A producer sends up to five batches before it has an answer. If one is refused for a passing reason, such as "not the
leader", the reason may be gone when the next arrives. Kafka then calls that one out of order, and librdkafka answers by
raising its epoch and sending every unanswered batch as a new one, which stores some twice
(confluentinc/librdkafka#4953). So the next batch gets the same refusal, and both are sent again in order.
"""

from emberlog_common.kafka.protocol.errors import ErrorCode, ProtocolError
from emberlog_common.kafka.records.batch import NO_SEQUENCE, BatchHeader, advance_sequence

_MAX_PARTITIONS = 1000
_Place = tuple[int, int, int]  # a producer's id, its epoch and a sequence number


class RefusedBatches:
    """One connection's last refused batch for each partition."""

    __slots__ = ("successors",)

    def __init__(self) -> None:
        # Keyed by a hash, since a refused topic name may be of any length.
        self.successors: dict[int, tuple[_Place, ErrorCode]] = {}

    def note(self, topic: str, index: int, header: BatchHeader, code: ErrorCode) -> None:
        if code.retriable and header.base_sequence != NO_SEQUENCE:
            if len(self.successors) >= _MAX_PARTITIONS:
                del self.successors[next(iter(self.successors))]
            successor = header.producer_id, header.producer_epoch, advance_sequence(header.last_sequence, 1)
            self.successors[hash((topic, index))] = successor, code

    def check(self, topic: str, index: int, header: BatchHeader) -> None:
        """A batch is held back only once, for the one before it may have been stored by another leader."""
        if found := self.successors.pop(hash((topic, index)), None):
            successor, code = found
            if successor == (header.producer_id, header.producer_epoch, header.base_sequence):
                raise ProtocolError(code, "the producer's previous batch was refused, and must come first")
