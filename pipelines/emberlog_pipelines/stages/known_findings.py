"""Gives an admitted record what is known of it before any check runs: from an earlier pass, a replay, or Spark."""

from emberlog_pipelines.api.verdicts import PASS, Verdict, finding
from emberlog_pipelines.planning.plan import Plan
from emberlog_pipelines.stages.case import Case
from emberlog_pipelines.stages.messages import AdmittedRecord, ColumnAnswer, InputRecord
from emberlog_pipelines.stages.unfinished import UnfinishedRecord

_RAISED = Verdict("ERROR", "replayed", "it raised when its batch was published")


def add_what_is_known(
    plan: Plan, record: AdmittedRecord, incoming: InputRecord, stored: UnfinishedRecord | None
) -> None:
    """`stored` is the record as it came through the topic of retries."""
    earlier = stored and stored.case
    if stored:
        record.id, record.origin = stored.id, stored.origin
        record.findings, again = stored.findings, set(earlier.todo if earlier else ())
        if earlier and earlier.is_circling:
            record.case, again = earlier, again & set(earlier.checks)
            earlier.todo, earlier.withheld = [name for name in earlier.todo if name in plan.requires], []
        else:
            again |= _drop_unfinished(plan, record)
        record.skipped = plan.all_but(again)
    record.skipped += incoming.raised
    record.findings += [finding(name, _RAISED, plan.severities.get(name, "error")) for name in incoming.raised]
    if record.case:
        record.case.checks = [name for name in record.case.checks if name not in incoming.raised]
    elif plan.requires:
        record.case = open_case(plan, record)
        record.case.answers = earlier.answers if earlier else {}
    for (name, severity, part), answer in zip(plan.column_checks, incoming.column_answers, strict=False):
        if name not in record.skipped:
            findings = record.case.withheld if record.case and name in record.case.todo else record.findings
            findings.append(finding(name, _column_verdict(answer), severity, part))


def open_case(plan: Plan, record: AdmittedRecord) -> Case:
    checks = [name for name in plan.check_names if name not in record.skipped]
    return Case(record.position.timestamp, checks, [name for name in plan.requires if name in checks])


def _drop_unfinished(plan: Plan, record: AdmittedRecord) -> set[str]:
    """A retry runs the checks that raised, and the reserving ones too, because a record in error took nothing."""
    reserving = {validator.name for validator in plan.reserving}
    again = {found.check for found in record.findings if found.result == "ERROR" or found.check in reserving}
    record.findings = [each for each in record.findings if each.result != "ERROR" and each.check not in reserving]
    return again


def _column_verdict(answer: ColumnAnswer) -> Verdict:
    if answer is None:
        return Verdict("ERROR", "SparkException", "the expression raised, as for a division by zero or a bad cast")
    return PASS if answer[0] is None else Verdict("FAIL", *answer)
