"""`Contract`, as a job declares it. Importing this module needs no extra."""

from collections.abc import Iterable
from datetime import timedelta
from importlib.util import find_spec

from emberlog_common.errors import DefinitionError
from emberlog_pipelines.api.validators import Check


class Contract(Check):
    """Fails a record that breaks a CEL condition of its topic's subject. The reason is the rule's name.

    The rules are those of the version that the record names, so a replay agrees whatever was registered since.

    >>> positive = {"name": "positive", "kind": "CONDITION", "type": "CEL", "expr": "message.total > 0"}
    >>> harness = Harness([Contract()], schema="total int", contract={"ruleSet": {"domainRules": [positive]}})
    >>> harness.check({"total": 0}).reasons
    {'contract': 'positive'}

    Args:
        at_least: A version of the subject. Its rules judge each record that names an older version, a schema of another
            subject, or none. By default, the first version that has conditions.
        skip: The names of rules to leave out.

    Raises:
        EmberlogError: An argument is not valid, or the extra `contracts` is not installed.
    """

    at_least: int | None = None
    timeout = timedelta(seconds=10)

    def __init__(self, *, at_least: int | None = None, skip: Iterable[str] = ()) -> None:
        if not all(map(find_spec, ("celpy", "google.type"))):
            raise DefinitionError("Contract needs an extra: pip install 'emberlog[contracts]'")
        if isinstance(skip, str):
            raise DefinitionError(f"Contract's skip is a list, even of one: [{skip!r}]")
        if at_least is not None:
            self.at_least = at_least
        self.skip = frozenset(skip)
