"""`python -m tests.simulation [COUNT] [--first SEED] [--wide]`: runs many seeds, and names those that fail."""

import argparse
import logging
import sys
import time
import traceback
from collections import Counter

from rich.progress import track

from tests.simulation.seeds import WIDE_EVERY, play


def main():
    parser = argparse.ArgumentParser(description="Simulate replication under faults.")
    parser.add_argument("count", type=int, nargs="?", default=10_000)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--wide", action="store_true", help="skip the narrow seeds")
    arguments = parser.parse_args()
    logging.disable()
    step = WIDE_EVERY if arguments.wide else 1
    first = arguments.first + -arguments.first % step
    failed, kinds, counts, began = [], Counter(), Counter(), time.process_time()
    for seed in track(range(first, first + arguments.count * step, step), "simulating", transient=True):
        try:
            run = play(seed)
        except Exception:
            failed.append(seed)
            print(f"seed {seed}: {traceback.format_exc(limit=-3)}")
        else:
            kinds[run.kind] += 1
            counts.update(run.counts)
    print(
        f"{arguments.count} seeds, {len(failed)} failed {failed[:20]}; passed: {_listed(kinds)}; "
        f"{_listed(counts)}; {time.process_time() - began:.0f} s of CPU"
    )
    return bool(failed)


def _listed(counts):
    return ", ".join(f"{number} {name}" for name, number in sorted(counts.items()))


sys.exit(main())
