"""Finds the rules for each record."""

from collections.abc import Callable
from functools import partial

from emberlog_common.errors import DefinitionError
from emberlog_connectors.framed.frames import frame_size, schema_id_of
from emberlog_pipelines.api.validators import BytesValidator, time_limit_of
from emberlog_pipelines.api.verdicts import Verdict, warn
from emberlog_pipelines.contracts.conditions import Conditions
from emberlog_pipelines.contracts.messages import Reader, reader_of
from emberlog_pipelines.contracts.sources import Source
from emberlog_pipelines.contracts.validator import Contract
from emberlog_registry.client import RegisteredSchema


class BoundContract(BytesValidator):
    """Takes a `Contract`'s place in the plan, once it is known where the rules are."""

    def __init__(self, contract: Contract, source: Source) -> None:
        self.name, self.severity, self.timeout = contract.name, contract.severity, time_limit_of(contract)
        self.requires = getattr(contract, "requires", ())
        self._source, self._skip = source, contract.skip
        self._floor = self._checked_floor(contract.at_least)

    def setup(self) -> None:
        self._by_frame: dict[bytes, tuple[Conditions, Reader]] = {}

    def prepare(self, value: bytes, timestamp: int) -> Callable[[], Verdict] | Exception:
        frame = value[: frame_size(value)]  # plain JSON never starts like a frame
        if frame not in self._by_frame:
            self._by_frame[frame] = self._rules_for(frame)
        conditions, read = self._by_frame[frame]
        if not conditions:
            return partial(warn, "no_rules", f"no condition is in force in {conditions.label}")
        try:
            message = read(value)
        except Exception as cause:
            return ValueError(f"the record can't be read as {conditions.label}: {conditions.described(cause)}")
        return partial(conditions.judge, self._source.opened(message, value), timestamp)

    def check(self, judge: Callable[[], Verdict], /) -> Verdict:
        return judge()

    def _checked_floor(self, at_least: int | None) -> RegisteredSchema:
        if at_least is not None and (type(at_least) is not int or at_least < 1):
            raise DefinitionError(f"Contract's at_least is a version, from 1 up, not {at_least!r}")
        for version in self._source.floors(at_least):
            if conditions := self._conditions(version):
                for name, cause in conditions.unfit.items():
                    raise DefinitionError(
                        f"the rule {name} of {conditions.label} can't be run: {cause}. "
                        "Name a rule in the Contract's `skip`, or give a later version as `at_least`"
                    )
                return version
        where = f"version {at_least}" if at_least else "any version"
        raise DefinitionError(
            f"{self.name} has nothing to check: no condition is in force in {where} of {self._source.name}"
        )

    def _rules_for(self, frame: bytes) -> tuple[Conditions, Reader]:
        schema_id, ruling = schema_id_of(frame), self._floor
        written = ruling if schema_id is None else self._source.written(schema_id)
        if isinstance(written, RegisteredSchema) and written.version >= ruling.version:
            ruling = written
        return self._conditions(ruling), reader_of(ruling, written)

    def _conditions(self, version: RegisteredSchema) -> Conditions:
        return Conditions(version, self._skip, is_personal=self._source.is_personal)
