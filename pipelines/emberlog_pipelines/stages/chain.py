"""The three stages of one plan. Each method takes one bucket's share of a batch, and runs it round by round."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import groupby
from operator import attrgetter
from typing import TypeVar

from emberlog_common.errors import JobError
from emberlog_pipelines.planning.plan import Plan
from emberlog_pipelines.stages.admit import Admit
from emberlog_pipelines.stages.inputs import Decoders
from emberlog_pipelines.stages.judge import Judge
from emberlog_pipelines.stages.messages import InputRecord, Message, pack, unpack
from emberlog_pipelines.stages.outputs import Encoders, RoundOutput
from emberlog_pipelines.stages.settle import Settle
from emberlog_pipelines.state.store import BufferedStore, Store

In = TypeVar("In", InputRecord, Message)
Out = TypeVar("Out")

Parcels = Iterator[tuple[int, bytes]]

_ROUND = attrgetter("round.number")


class StageChain:
    def __init__(self, plan: Plan, decoders: Decoders, encoders: Encoders, buckets: int) -> None:
        self.encoders, self.buckets = encoders, buckets
        self._admit, self._judge = Admit(plan, decoders), Judge(plan, decoders, encoders)
        self._settle = Settle(plan, decoders)
        for validator in plan.validators:
            try:
                validator.setup()
            except Exception as cause:
                raise JobError(f"{type(validator).__name__}.setup raised {type(cause).__name__}: {cause}") from cause

    def admit(self, inputs: Sequence[InputRecord], store: Store) -> Parcels:
        return pack(_by_round(self._admit.process, inputs, store), self.buckets)

    def judge(self, parcels: Iterable[bytes], store: Store) -> Parcels:
        return pack(_by_round(self._judge.process, unpack(parcels), store), self.buckets)

    def settle(self, parcels: Iterable[bytes], store: Store) -> list[RoundOutput]:
        return _by_round(self._settle.process, unpack(parcels), store)


def _by_round(process: Callable[[Sequence[In], Store], list[Out]], messages: Sequence[In], store: Store) -> list[Out]:
    buffered = BufferedStore(store)
    results = [
        out for _, some in groupby(sorted(messages, key=_ROUND), _ROUND) for out in process(list(some), buffered)
    ]
    buffered.flush()
    return results
