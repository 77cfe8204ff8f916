"""Stops a job whose validators keep raising. The batch is not committed, so mended code judges it afresh."""

from collections.abc import Sequence

import msgspec

from emberlog_common.errors import JobError
from emberlog_pipelines.stages.outputs import Decision
from emberlog_pipelines.state.store import Store, load, save

WINDOW = 1000
LEAST_SAMPLE = 100

_PAGE = "errors"
_DECODER = msgspec.msgpack.Decoder(bytes)


def watch_errors(decisions: Sequence[Decision], max_rate: float, store: Store) -> None:
    """Looks at the bucket's last WINDOW records, or at all of this batch's if there are more."""
    if not decisions:
        return
    errors = [next((found for found in each.findings if found.result == "ERROR"), None) for each in decisions]
    recent = (load(store, _PAGE, _DECODER) or b"") + bytes(found is not None for found in errors)
    recent = recent[-max(WINDOW, len(errors)) :]
    last = next(filter(None, reversed(errors)), None)
    if last and len(recent) >= LEAST_SAMPLE and recent.count(1) > max_rate * len(recent):
        raise JobError(
            f"{recent.count(1)} of the last {len(recent)} records met an error, above max_error_rate ({max_rate}); "
            f"{last.check} raised {last.reason}: {(last.detail or '').partition(chr(10))[0]}"
        )
    save(store, _PAGE, recent[-WINDOW:])
