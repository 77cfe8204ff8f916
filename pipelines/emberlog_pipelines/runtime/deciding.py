"""Lists an App's waiting records, and logs a person's decision for one."""

from collections.abc import Iterator
from contextlib import suppress

from emberlog_common.clock import wall_clock_ms
from emberlog_common.errors import EmberlogError
from emberlog_common.kafka.client import reading, writing
from emberlog_common.kafka.client.cluster import Cluster, TopicPartition
from emberlog_common.kafka.connection import Connection
from emberlog_pipelines.api.verdicts import Verdict, finding, is_verdict
from emberlog_pipelines.planning.plan import own_topic
from emberlog_pipelines.runtime.snapshot import TopicSnapshot
from emberlog_pipelines.stages.messages import InputRecord
from emberlog_pipelines.stages.waiting.formats import ListedWait, Listing, LoggedAnswer


class NoListingError(EmberlogError):
    pass


def waiting_records(app: str, connection: Connection) -> list[Listing]:
    """Returns them with the oldest first."""
    snapshot, latest = TopicSnapshot(connection, [own_topic(app, "waiting")]), dict[bytes | None, bytes]()
    if not snapshot.ends:
        raise NoListingError(f"no App named {app} has a list of waiting records at {connection.bootstrap_servers}")
    for record in snapshot.each_record():
        if record.value:
            latest[record.key] = record.value
        else:
            latest.pop(record.key, None)
    try:
        return sorted(map(Listing.decode, latest.values()), key=lambda each: (each.origin.timestamp, each.origin))
    except ValueError as odd:
        raise EmberlogError(f"the list of {app}'s waiting records holds something else: {odd}") from None


def decision(listing: Listing | None, id: str, verdict: Verdict, by: str, why: str, check: str | None) -> LoggedAnswer:
    """Answers all of a record's holds, or else its wait for `check`, whatever kind that is."""
    if not is_verdict(verdict) or verdict.result not in ("PASS", "WARN", "FAIL"):
        raise EmberlogError(f"a decision is PASS, warn(reason) or fail(reason), not {verdict!r}")
    if listing is None:
        raise EmberlogError(f"{id} is not waiting: it has its status, or the job has not read it")
    chosen = [wait.check for wait in listing.waits if (wait.check == check if check else wait.kind == "decision")]
    if not chosen:
        waits = ", ".join(wait.check for wait in listing.waits)
        problem = f"does not wait for {check}" if check else "is not held for a person"
        raise EmberlogError(f"{id} {problem}. It waits for {waits}: name that check to decide in its place")
    ruling = Verdict(verdict.result, verdict.reason or "decided", verdict.detail or f"{by}: {why}")
    findings = {name: finding(name, ruling) for name in chosen}
    return LoggedAnswer(
        kind="decision", origin=listing.origin, route=listing.route, findings={**findings}, by=by, why=why
    )


def decide(
    app: str, connection: Connection, id: str, verdict: Verdict, by: str, why: str, check: str | None
) -> list[str]:
    """Returns the checks that it answered. Of two decisions the log's first counts, and the other is refused."""
    listing = next((each for each in waiting_records(app, connection) if each.id == id), None)
    answer, partition = decision(listing, id, verdict, by, why, check), TopicPartition(own_topic(app, "answers"), 0)
    waits = [wait for wait in listing.waits if wait.check in answer.findings] if listing else []
    with Cluster(connection) as cluster:
        since = {partition: max(min(wait.since for wait in waits), 0)}
        start = cluster.retrying(lambda: reading.list_offsets(cluster, since, committed=True))[partition]
        snapshot = TopicSnapshot(connection, [partition.topic])
        start = snapshot.ends[partition] if start < 0 else start
        _check_in_time(id, waits, wall_clock_ms())
        _check_first(id, answer, waits, snapshot.each_record({partition: start}), is_written=False)
        writing.append(cluster, partition.topic, [(id.encode(), answer.encode())])
    since_then = TopicSnapshot(connection, [partition.topic]).each_record(snapshot.ends)
    _check_first(id, answer, waits, since_then, is_written=True)
    return list(answer.findings)


def _check_in_time(id: str, waits: list[ListedWait], time: int) -> None:
    if late := [wait.check for wait in waits if wait.until is not None and time > wait.until]:
        raise EmberlogError(f"it is too late to decide {id}: the deadline of {late[0]} has passed")


def _check_first(
    id: str, ours: LoggedAnswer, waits: list[ListedWait], logged: Iterator[InputRecord], *, is_written: bool
) -> None:
    kinds = {wait.check: wait.kind for wait in waits}
    for record in logged:
        _check_in_time(id, waits, record.time)
        other = None
        with suppress(ValueError):
            other = LoggedAnswer.decode(record.value or b"") if record.key == id.encode() else None
        if is_written and other == ours:
            return
        if other and other.origin == ours.origin:
            for check in kinds.keys() & other.findings.keys():
                if other.kind in ("decision", kinds[check]):
                    by = f"{other.by} has decided {id} already ({other.why})" if other.by else f"{check} has answered"
                    raise EmberlogError(f"{by}, and only the first answer counts")
    if is_written:
        raise EmberlogError(f"the decision for {id} was written, but can't be read back: look at its status")
