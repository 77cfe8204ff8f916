"""Which kind of run a seed is. A wide one costs as much as a dozen narrow ones."""

from tests.simulation.run import Run
from tests.simulation.wide import WideRun

WIDE_EVERY = 40


def play(seed):
    return (Run if seed % WIDE_EVERY else WideRun)(seed).play()
