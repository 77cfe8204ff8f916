"""Copies a record for each lane, and joins the copies again. They all arrive in one round, so that needs no state."""

from msgspec.structs import replace

from emberlog_pipelines.stages.messages import AdmittedRecord


def lane_copies(records: list[AdmittedRecord]) -> list[AdmittedRecord]:
    return [_for_lane(record, lane) for record in records for lane in range(len(record.lane_keys))]


def _for_lane(record: AdmittedRecord, lane: int) -> AdmittedRecord:
    """The first lane's copy carries the findings that are known already. The others need them only for a case."""
    if lane and record.case:
        return replace(
            record, lane=lane, findings=[*record.findings], case=replace(record.case, todo=[*record.case.todo])
        )
    return replace(record, lane=lane, findings=[] if lane else record.findings)


def gather(records: list[AdmittedRecord]) -> list[AdmittedRecord]:
    if not any(record.lane for record in records):
        return records
    first_lane = {record.position: record for record in records if not record.lane}
    for record in records:
        if record.lane:
            whole = first_lane[record.position]
            whole.findings += [found for found in record.findings if found not in whole.findings]
            if whole.case and record.case:
                whole.case.todo = [name for name in whole.case.todo if name in record.case.todo]
    return list(first_lane.values())
