"""The mirror's loop, and the cut-over.

Records are copied in rounds, several partitions at a time. Topics, settings, schemas and positions are refreshed
between rounds, every few seconds. What goes wrong with one topic or group is a *problem*, which holds up no other.
"""

import logging
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from typing import Self

from emberlog.mirror.groups import Commits, GroupCopier, list_groups, read_commits
from emberlog.mirror.partitions import PartitionCopier, Standing, survey
from emberlog.mirror.route import MirrorError, Route, check_sides
from emberlog.mirror.schemas import SchemaCopier
from emberlog.mirror.topics import Copy, State, find_copies, keep_in_step
from emberlog_common.errors import EmberlogError
from emberlog_common.kafka.client.errors import BrokerUnavailableError
from emberlog_common.kafka.protocol.extensions import CUT_OVER, MIRROR_SOURCE
from emberlog_common.kafka.topics import set_settings
from emberlog_common.logs import say
from emberlog_common.text import printable
from emberlog_registry.client import RegistryUnavailableError

REFRESH_SECONDS = 5.0
QUIET_SECONDS = 3.0
_REFRESH_SHARE = 0.1  # of the time at most, however many topics and schemas there are
_IDLE_SECONDS = 0.1
_LANES = 4  # threads that copy, each with its own connections


class Mirror:
    def __init__(self, route: Route) -> None:
        self._route = route
        self.standings: list[Standing] = []  # as of the last round
        self.problems: dict[str, str] = {}  # by what has them, between the last two refreshes
        self._problems: dict[str, str] = {}  # since the last refresh
        self._partitions = PartitionCopier(self._warn)
        self._copies: list[Copy] = []  # those that are being mirrored
        self._warned: set[str] = set()
        self._own = threading.local()

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            self._sides = stack.enter_context(closing(self._route.sides()))
            self._source_id = check_sides(self._sides)
            self._groups = GroupCopier(self._sides, self._warn)
            has_registry = self._route.source.registry_url
            self._schemas = stack.enter_context(closing(SchemaCopier(self._route))) if has_registry else None
            self._lane_sides = stack.enter_context(ExitStack())
            self._lanes = stack.enter_context(ThreadPoolExecutor(_LANES, "mirror"))
            self._cleanup = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def follow(self, stop: threading.Event) -> None:
        """Goes on through outages of either side. At the start, though, a failure is probably a mistake."""
        self._refresh()
        refresh_at, told = 0.0, ""
        while not stop.is_set():
            try:
                moved = self._round()
                if (started := time.monotonic()) >= refresh_at:
                    refresh_at = started + REFRESH_SECONDS
                    if (summary := self.summary()) != told:
                        say(told := summary)
                    self._copy_groups(self._read_groups())
                    self._note_unreachable()
                    self.problems = self._problems
                    self._refresh()
                    self._warned -= {text for text in self._warned if text.startswith("waiting")}
                    refresh_at = max(refresh_at, started + (time.monotonic() - started) / _REFRESH_SHARE)
            except (BrokerUnavailableError, RegistryUnavailableError) as outage:
                self._note("waiting", str(outage))
                self.problems, moved = self._problems, False
            if not moved:
                stop.wait(_IDLE_SECONDS)

    def catch_up(self) -> None:
        """Copies what the source holds now. Raises at the end if anything had a problem."""
        self._refresh()
        commits = self._read_groups()  # before the ends, so that the copies reach every position
        self._copy_to_present_ends()
        if self._copies and self._schemas:
            self._schemas.copy(self._warn)  # again, for those that the newest records were written with
        self._copy_groups(commits)
        self._raise_problems()

    def cut_over(self) -> list[str]:
        """Catches up, and lets writers in if the source has stopped. Returns the topics, and can be run again."""
        self.catch_up()
        earlier = self._read_groups()
        self._wait_for_writers()
        self._refresh()
        self.standings = survey(self._sides, self._copies, committed=False)
        for standing in self.standings:
            if not standing.is_level:
                self._note(f"topic {standing.copy.name}", "the source is still written to, or has an open transaction")
        self._raise_problems()
        commits, has_members = self._read_groups(stable=True), list_groups(self._sides.source)
        names = [copy.name for copy in self._copies]
        for group, positions in commits.items():
            ours = {at: commit for at, commit in positions.items() if at.topic in names}
            if ours and has_members.get(group):
                self._note(f"group {group}", "it still has members on the source: stop them first")
            elif ours.items() - earlier.get(group, {}).items():  # a reader that assigns its own partitions is no member
                self._note(f"group {group}", "its positions still move on the source: stop its readers first")
        self._copy_groups(commits)
        self._raise_problems()
        for name in names:
            set_settings(self._sides.target, name, {MIRROR_SOURCE: f"{CUT_OVER}/{self._source_id}"})
        if self._schemas and all(one.state is not State.MIRRORED for one in self._find(every=True)):
            self._schemas.open_for_writes()
        return names

    def summary(self) -> str:
        lag = sum(standing.lag or 0 for standing in self.standings)
        return f"Mirrored topics: {len(self._copies)}, partitions: {len(self.standings)}, offsets behind: {lag:,}"

    def _wait_for_writers(self) -> None:
        """Gives a writer that is still running the time to show itself."""
        time.sleep(QUIET_SECONDS if self._copies else 0)

    def _find(self, *, every: bool = False) -> list[Copy]:
        return find_copies(self._sides, self._source_id, () if every else self._route.topics)

    def _refresh(self) -> None:
        found, self._problems = self._find(), {}
        due = [copy for copy in found if copy.state in (State.NEW, State.MIRRORED)]
        if due and self._schemas:
            self._schemas.copy(self._warn)  # first, so that ids which clash stop the mirror before it copies a record
        for copy in found:
            if problem := copy.obstacle:
                self._note(f"topic {copy.name}", problem)
            elif copy in due:
                with self._noting(f"topic {copy.name}"):
                    keep_in_step(self._sides, copy, self._warn)
        if any(copy.state is State.NEW for copy in found):
            found = self._find_created([copy.name for copy in due if f"topic {copy.name}" not in self._problems])
        self._copies = [copy for copy in found if copy.state is State.MIRRORED]

    def _find_created(self, names: list[str]) -> list[Copy]:
        """A cluster's brokers learn of a new topic one by one."""
        deadline = time.monotonic() + self._route.target.patience
        while True:
            found = self._find()
            missing = [copy.name for copy in found if copy.state is State.NEW and copy.name in names]
            if not missing:
                return found
            if time.monotonic() > deadline:
                raise BrokerUnavailableError(f"the topic {missing[0]} was created, but is not listed")
            time.sleep(_IDLE_SECONDS)

    def _round(self) -> bool:
        """Returns whether anything was copied."""
        self.standings = survey(self._sides, self._copies)
        due = filter(self._partitions.is_due, self._sound())
        return any(list(self._lanes.map(self._copy, due)))

    def _note_unreachable(self) -> None:
        for one in self._sound():
            if problem := one.obstacle:
                self._note(f"partition {one.partition}", f"it {problem}")

    def _sound(self) -> list[Standing]:
        return [standing for standing in self.standings if f"topic {standing.copy.name}" not in self._problems]

    def _copy(self, standing: Standing) -> bool:
        if not hasattr(self._own, "sides"):
            self._own.sides = self._lane_sides.enter_context(closing(self._route.sides(known_to_exist=True)))
        with self._noting(f"topic {standing.copy.name}"):
            return self._partitions.copy_some(self._own.sides, standing)
        return False

    def _copy_to_present_ends(self) -> None:
        goals: dict[object, range] = {}

        def is_short(one: Standing) -> bool:
            if one.source is None or one.target is None:
                return True
            goal = goals.setdefault(one.partition, one.source)
            return one.target.stop < goal.stop or one.target.start < goal.start

        last_move, reached = time.monotonic(), None
        while True:
            self._round()
            if not (short := list(filter(is_short, self._sound()))):
                return
            if (now := [one.target for one in short]) != reached:  # a busy partition must not hide one that is stuck
                last_move, reached = time.monotonic(), now
            elif time.monotonic() - last_move > self._route.source.patience:
                for one in short:
                    self._note(f"topic {one.copy.name}", f"{one.partition} {one.obstacle or 'gives no records'}")
            else:
                time.sleep(_IDLE_SECONDS)
                for copy in find_copies(self._sides, self._source_id, [one.copy.name for one in short]):
                    if copy.obstacle:
                        self._note(f"topic {copy.name}", copy.obstacle)

    def _read_groups(self, *, stable: bool = False) -> dict[str, Commits]:
        commits, named = {}, self._route.groups
        for group in (named or sorted(list_groups(self._sides.source))) if self._copies else ():
            with self._noting(f"group {group}"):
                commits[group] = read_commits(self._sides.source, group, stable=stable)
                if named and not commits[group]:
                    raise MirrorError("it has no positions on the source")
        return commits

    def _copy_groups(self, commits: dict[str, Commits]) -> None:
        names = {copy.name for copy in self._copies}
        ends = {
            one.partition: one.target.stop for one in self._sound() if one.target is not None and one.copy.name in names
        }
        for group, positions in commits.items():
            with self._noting(f"group {group}"):
                self._groups.copy(group, positions, ends)

    @contextmanager
    def _noting(self, subject: str) -> Iterator[None]:
        try:
            yield
        except EmberlogError as error:
            self._note(subject, str(error))

    def _note(self, subject: str, problem: str) -> None:
        self._problems[subject] = problem
        self._warn(f"{subject}: {problem}")

    def _warn(self, text: str) -> None:
        if text not in self._warned:
            self._warned.add(text)
            say(printable(text), logging.WARNING, prefix="warning: ")

    def _raise_problems(self) -> None:
        if self._problems:
            (subject, problem), *others = self._problems.items()
            raise MirrorError(printable(f"{subject}: {problem}" + (f" (and {len(others)} more)" if others else "")))
