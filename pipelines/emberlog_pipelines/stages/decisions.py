"""Adds a record's findings up to its status and its verdicts, and stops a job whose validators keep raising."""

from collections.abc import Sequence

import msgspec

from emberlog_common.errors import JobError
from emberlog_pipelines.api.verdicts import Finding, Status, merged, status_of
from emberlog_pipelines.planning.plan import Plan
from emberlog_pipelines.stages.messages import AdmittedRecord
from emberlog_pipelines.state.store import Store, load, save

_ERROR_WINDOW = 1000  # a bucket's latest records that count, unless the batch itself has more
_LEAST_SAMPLE = 100
_ERRORS_DECODER = msgspec.msgpack.Decoder(bytes)


class Decision(msgspec.Struct, gc=False):
    record: AdmittedRecord
    status: Status | None  # None if it had its status before, and this only adds the verdicts of shadow checks
    findings: list[Finding]  # one for each check that has judged it
    verdicts: list[Finding] | None = None  # those to publish; None if every check simply passed
    enriched: bytes | None = None


def decide(record: AdmittedRecord, passes: dict[str, Finding]) -> Decision:
    """`passes` has a plain pass for each of the plan's checks."""
    unjudged = record.case.unjudged if record.case else ()
    by_check: dict[str, list[Finding]] = {name: [] for name in passes}
    for found in record.findings:
        by_check.setdefault(found.check, []).append(found)
    findings = [
        merged(some) if some else passes[name]
        for name, some in by_check.items()
        if some or not (name in record.skipped or name in unjudged)
    ]
    verdicts = [found for found in findings if found.check in passes and found.check not in record.skipped]
    return Decision(record, status_of(findings), findings, verdicts)


def new_errors(record: AdmittedRecord, plan: Plan) -> list[Finding]:
    """Returns each error once. Those of calls are left out: they are in the log, and would stop every start."""
    case = record.case
    errors = [
        found
        for found in record.findings
        if found.result == "ERROR" and not found.is_shadow and found.check not in plan.calls
        if case is None or found.check not in case.counted_errors
    ]
    if case:
        case.counted_errors += {found.check for found in errors}
    return errors


def check_error_rate(errors: Sequence[Finding | None], max_rate: float, store: Store, page: str) -> None:
    """Takes each record's error, in the batch that met it. That is not committed, so mended code judges it afresh."""
    if not errors:
        return
    erred, last = bytes(each is not None for each in errors), next(filter(None, reversed(errors)), None)
    recent = ((load(store, page, _ERRORS_DECODER) or b"") + erred)[-max(_ERROR_WINDOW, len(erred)) :]
    if last and len(recent) >= _LEAST_SAMPLE and recent.count(1) > max_rate * len(recent):
        raise JobError(
            f"{recent.count(1)} of the last {len(recent)} records met an error, above max_error_rate ({max_rate}); "
            f"{last.check} raised {last.reason}: {(last.detail or '').partition(chr(10))[0]}"
        )
    save(store, page, recent[-_ERROR_WINDOW:])
