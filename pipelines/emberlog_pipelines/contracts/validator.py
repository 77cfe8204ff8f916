"""`Contract`, and how it finds the rules for a record."""

from __future__ import annotations

import copy
import logging
from collections.abc import Iterable
from importlib.util import find_spec
from typing import TYPE_CHECKING

from emberlog_common import logs
from emberlog_common.errors import DefinitionError
from emberlog_pipelines.api.validators import BytesValidator
from emberlog_pipelines.api.verdicts import PASS, Verdict
from emberlog_pipelines.contracts.sources import Source

if TYPE_CHECKING:
    from emberlog_pipelines.contracts.conditions import Conditions
    from emberlog_pipelines.contracts.messages import Reader
    from emberlog_registry.client import ResolvedSchema

    Prepared = tuple[Conditions, object, int] | None  # with the message and its timestamp; None if no rule applies


class Contract(BytesValidator):
    """Fails a record that breaks a CEL condition of its registered schema. The reason is the rule's name.

    The rules are those of the schema id that the record carries, so a replay agrees whatever was registered since.

    >>> positive = {"name": "positive", "kind": "CONDITION", "type": "CEL", "expr": "message.total > 0"}
    >>> harness = Harness([Contract()], schema="total int", contract={"ruleSet": {"domainRules": [positive]}})
    >>> harness.check({"total": 0}).reasons
    {'contract': 'positive'}

    Args:
        at_least: A version of the topic's subject. Its rules judge each record that names an older version, a schema
            of another subject, or none.
        skip: The names of rules to leave out.

    Raises:
        EmberlogError: An argument is not valid, or the extra `contracts` is not installed.
    """

    at_least: int | None = None

    def __init__(self, *, at_least: int | None = None, skip: Iterable[str] = ()) -> None:
        if not all(map(find_spec, ("celpy", "google.type"))):
            raise DefinitionError("Contract needs an extra: pip install 'emberlog[contracts]'")
        if isinstance(skip, str):
            raise DefinitionError(f"Contract's skip is a list, even of one: [{skip!r}]")
        if at_least is not None:
            self.at_least = at_least
        self._skip = frozenset(skip)

    def reading_from(self, source: Source) -> Contract:
        """Returns a copy that takes its rules from `source`, once the rules that are known by now have been checked."""
        if self.at_least is not None and (type(self.at_least) is not int or self.at_least < 1):
            raise DefinitionError(f"Contract's at_least is a version, from 1 up, not {self.at_least!r}")
        bound = copy.copy(self)
        bound._source = source
        label, schema, is_certain = source.expected(self.at_least)
        conditions = self._conditions(label, schema)
        for name, cause in conditions.unfit.items():
            if is_certain:
                raise DefinitionError(f"the rule {name} can't be run: {cause}")
            logs.say(f"the rule {name} will give errors: {cause}", logging.WARNING, prefix="warning: ")
        if not conditions:
            logs.say(f"{label} has no condition for {self.name} to check", logging.WARNING, prefix="warning: ")
        return bound

    def setup(self) -> None:
        self._by_frame: dict[bytes, tuple[Conditions, Reader] | Exception | None] = {}

    def prepare(self, value: bytes, timestamp: int) -> Prepared | Exception:
        frame = self._source.frame_of(value)
        if frame not in self._by_frame:
            self._by_frame[frame] = self._rules_for(frame)
        found = self._by_frame[frame]
        if not isinstance(found, tuple):
            return found
        conditions, reader = found
        try:
            message = reader(value[len(frame) :])
        except Exception as cause:
            return ValueError(f"the record can't be read as {conditions.label}: {cause}")
        return conditions, self._source.opened(message, value), timestamp

    def check(self, prepared: Prepared, /) -> Verdict:
        return PASS if prepared is None else prepared[0].judge(*prepared[1:])

    def _rules_for(self, frame: bytes) -> tuple[Conditions, Reader] | Exception | None:
        from emberlog_pipelines.contracts.messages import reader_of

        label, ruling, written = self._source.schemas(frame, self.at_least)
        try:
            conditions = self._conditions(label, ruling)
            return (conditions, reader_of(ruling, written)) if conditions else None
        except Exception as cause:
            return ValueError(f"{label} can't be used: {cause}")

    def _conditions(self, label: str, schema: ResolvedSchema) -> Conditions:
        from emberlog_pipelines.contracts.conditions import Conditions  # CEL is slow to import

        return Conditions(label, schema, self._skip, is_personal=self._source.is_personal)
