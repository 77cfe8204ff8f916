"""A large set, dict or list is lent and not copied. It must act as if it were stored after every record."""

import heapq  # noqa: F401 (the steps use it)
import random
import time
from contextlib import suppress
from copy import deepcopy  # noqa: F401
from dataclasses import asdict, dataclass, field, make_dataclass  # noqa: F401
from typing import Any, NamedTuple

import msgspec
import pytest

from emberlog import PASS, KeyedValidator, ReservingValidator, fail
from emberlog.testing import Harness
from emberlog_pipelines.state.codec_kernel import StateCodec


@dataclass
class Visit:
    n: int = 0


@dataclass(order=True)
class Ranked(Visit):
    pass


@dataclass(frozen=True)
class Fixed:
    n: int


class Pair(NamedTuple):
    n: int
    name: str


@dataclass
class Restless(Visit):
    def __post_init__(self):
        self.n += 1


# A step is a statement about the container `x`, of the state `s`, and a number `n`.
ANY = "s.y = x; s.x, s.y = s.y, x; s.x = deepcopy(x); s.x = asdict(s)['x']; s.x = type(x)(x); x.clear(); pass"
SET = (
    "x.add(n); x.add(-n); x.discard(n); x.remove(n); x.update([n], [n + 1]); x |= {n}; x -= {n, 3}; x ^= {n}; "
    "x &= x - {n}; x.difference_update([n]); set.add(x, n); x.add('unfit'); x.add(float(n)); x |= [n]"
)
DICT = "x.pop(n, None); del x[n]; x.popitem(); x[n] = x.pop(n); x[n] = x[3]; x[n] = 'unfit'; x['unfit'] = x[3]"
FLAT_DICT = f"{DICT}; x[n] = n; x[n] += 1; x.setdefault(-n, n); x.update({{n: 1}}); x |= {{-n: 2}}"
LIST = "x.pop(); x.pop(0); del x[-3]; x.append(x[n]); x.insert(-2, x[n]); x[n] = x[1]; x.reverse(); x.append('unfit')"
FLAT_LIST = f"{LIST}; x.append(n); x += [n, n]; x[-1] += 1; x.sort(); heapq.heappush(x, n); heapq.heappop(x)"
VISITS = (
    f"{LIST}; x.append(Visit(n)); x += [Visit(n)]; x[n].n += 1; x[-1].n += 1; x[n:][0].n += 1; x.copy()[n].n += 1; "
    "([] + x)[n].n += 1; (x + [])[n].n += 1; (1 * x)[n].n += 1; [*x][n].n += 1; next(reversed(x)).n += 1; "
    "x.append(v := x.pop()) or setattr(v, 'n', n); x[n].n = 'unfit'"
)
KINDS = {
    "set": (set[int], int, SET),
    "untyped set": (set, int, SET),
    "set of frozen": (set[Fixed], Fixed, "x.add(Fixed(n)); x.discard(Fixed(n)); x.add(Fixed('unfit'))"),
    "dict": (dict[int, int], int, FLAT_DICT),
    "dict that converts": (dict[int, float], float, FLAT_DICT),
    "dict of anything": (dict[int, Any], int, f"{FLAT_DICT}; x[n] = (n,); x[n].append(1); x[n] = Visit(n)"),
    "dict of records": (
        dict[int, Visit],
        Visit,
        f"{DICT}; x[n] = Visit(n); x[n].n += 1; x.get(n).n += 1; x.setdefault(-n, Visit()).n += 1; {{**x}}[n].n += 1; "
        "x.copy()[n].n += 1; ({} | x)[n].n += 1; (x | {})[n].n += 1; [*x.values()][n].n += 1; x[n].n = 'unfit'",
    ),
    "dict of restless": (dict[int, Restless], Restless, f"{DICT}; x[n].n += 1"),
    "dict of large sets": (
        dict[int, set[int]],
        lambda n: set(range(70 if n < 5 else 1)),
        f"{DICT}; x[n % 5].add(-n); x[n % 5].discard(n); x[n % 5] = x[n % 3]; [*x.values()][n % 5].add(-n)",
    ),
    "dict of large dicts of large sets": (
        dict[int, dict[int, set[int]]],
        lambda n: {key: set(range(1 if key else 70)) for key in range(70 if n < 2 else 0)},
        "x[n % 3] = x[n % 2]; x[n % 3][0].add(-n); x[n % 2][0].discard(n); x[n % 2][1] = x[n % 3][0]",
    ),
    "list": (list[int], int, FLAT_LIST),
    "list that converts": (list[float], float, FLAT_LIST),
    "list of tuples": (list[Pair], lambda n: Pair(n, "é"), f"{LIST}; x.append(Pair(n, 'é')); x.append([n, ''])"),
    "list of records": (list[Visit], Visit, VISITS),
    "heap of records": (list[Ranked], Ranked, "v = heapq.heappop(x)\nv.n -= 1\nheapq.heappush(x, v); x[n].n += 1"),
}


def state_of(declared, item, size):
    kind = getattr(declared, "__origin__", declared)

    def filled():
        return {n: item(n) for n in range(size)} if kind is dict else kind(map(item, range(size)))

    return make_dataclass("State", [(name, declared, field(default_factory=filled)) for name in "xy"])


def run(steps, state):
    for step, n in steps:
        with suppress(LookupError, TypeError, AttributeError, ValueError, StopIteration):
            exec(step, globals(), {"s": state, "x": state.x, "n": n})


def shown(value):
    """Keeps the order of lists and dicts, and tells 1 from 1.0."""
    if isinstance(value, dict):
        return [(repr(key), shown(item)) for key, item in dict.items(value)]
    if isinstance(value, list):
        return [shown(item) for item in list.__iter__(value)]
    return sorted(map(repr, value)) if isinstance(value, set) else repr(value)


@pytest.mark.parametrize("kind", KINDS)
def test_a_lent_container_acts_as_one_that_is_stored_after_each_record(kind):
    declared, item, own_steps = KINDS[kind]
    state = state_of(declared, item, 70)
    codec, choices = StateCodec("test", state), own_steps.split("; ") * 6 + ANY.split("; ")
    for seed in range(8):
        chance = random.Random(seed)
        snapshot, stored = codec.snapshot(state()), msgspec.msgpack.encode(state())
        for _ in range(25):
            lent, plain = codec.restore(snapshot), codec.decode(stored)
            assert shown([lent.x, lent.y]) == shown([plain.x, plain.y]), seed
            steps = [(chance.choice(choices), chance.randrange(80)) for _ in range(chance.randint(1, 3))]
            run(steps, lent)
            run(steps, plain)
            fate = chance.choice(["kept", "kept", "kept", "raised", "dropped"])
            if fate == "raised":
                continue
            try:
                codec.decode(after := msgspec.msgpack.encode(plain))
            except Exception:
                with pytest.raises(TypeError):
                    codec.snapshot(lent)
                continue
            taken = codec.snapshot(lent)
            if fate == "kept":
                snapshot, stored = taken, after
        lent, plain = codec.decode(codec.encode(snapshot)), codec.decode(stored)
        assert shown([lent.x, lent.y]) == shown([plain.x, plain.y]), seed


GROWTH = {
    "set": "x.add(n)",
    "untyped set": "x.add(f'é{n}')",
    "set of frozen": "x.add(Fixed(n))",
    "dict": "x[n] = n; del x[n - 1]",
    "dict of anything": "x[n] = [n]",
    "dict of records": "x.setdefault(n, Visit()).n += 1; x[0].n += 1",
    "list": "x.append(n)",
    "list that converts": "x.append(n)",
    "list of tuples": "x.append(Pair(n, ''))",
    "list of records": "x.append(Visit(n)); x[0].n += 1",
}


@pytest.mark.parametrize("kind", GROWTH)
def test_a_record_does_not_pay_for_the_size_of_its_state(kind):
    def seconds(size):
        state = state_of(*KINDS[kind][:2], size)
        codec, step, times = StateCodec("test", state), compile(GROWTH[kind], "", "exec"), []
        snapshot = codec.snapshot(state())
        for n in range(size, size + 30):
            start = time.perf_counter()
            run([(step, n)], lent := codec.restore(snapshot))
            snapshot = codec.snapshot(lent)
            times.append(time.perf_counter() - start)
        return min(times)

    assert seconds(10_000) < 5 * seconds(100)


@pytest.mark.parametrize("base", [KeyedValidator, ReservingValidator])
@pytest.mark.parametrize("cut", [7, 400])
def test_a_record_that_raises_or_takes_nothing_leaves_a_large_state_as_it_was(base, cut):
    class Growing(base):
        key, state = "key", state_of(set[int], int, 0)

        def check(self, record, state):
            state.x.add(record.n)
            assert record.n % 10, "unlucky"
            return PASS if record.n < 300 else fail("full", len(state.x))

    harness, records = Harness([Growing()], schema="key string, n int"), [{"key": "a", "n": n} for n in range(400)]
    outcomes = [each for start in range(0, 400, cut) for each in harness.check_all(records[start : start + cut])]
    kept = {n for n in range(400 if base is KeyedValidator else 300) if n % 10}
    assert harness.state("growing", "a").x == kept
    assert outcomes[-1].details == {"growing": str(len(kept | {399}))}
