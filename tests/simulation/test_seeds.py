import pytest

from tests.simulation.known_bugs import KNOWN_BUGS
from tests.simulation.run import Run
from tests.simulation.seeds import play
from tests.simulation.wide import WideRun

DATA_LOSS = "lacks committed records|two records were committed at one offset|shows uncommitted records"


@pytest.mark.parametrize("first", range(0, 200, 50))
def test_no_seed_breaks_a_promise(first):
    runs = []
    for seed in range(first, first + 50):
        try:
            runs.append(play(seed))
        except AssertionError as error:
            error.add_note(f"repeat it with: python -m tests.simulation 1 --first {seed}")
            raise
    assert sum(run.counts["records"] for run in runs) > 1000
    assert sum(run.counts["leader epochs"] for run in runs) > 150


def test_a_seed_always_plays_out_the_same():
    first, second = Run(7).play(), Run(7).play()
    assert (first.committed, first.store.image) == (second.committed, second.store.image)


def test_a_wide_seed_repairs_damage_and_always_plays_out_the_same():
    first, second = WideRun(1030).play(), WideRun(1030).play()
    assert (first.counts, first.history.committed) == (second.counts, second.history.committed)
    assert all(first.counts[name] for name in ("repairs", "compactions", "transactions aborted"))


@pytest.mark.parametrize("put_back", KNOWN_BUGS)
def test_a_known_bug_loses_data(put_back, monkeypatch):
    put_back(monkeypatch)
    with pytest.raises(AssertionError, match=DATA_LOSS):
        all(Run(seed).play() for seed in range(3000))
