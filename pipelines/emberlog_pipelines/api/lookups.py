"""A compacted topic as a table that validators read.

Its records are kept in the checkpoint like any state, so a replay sees the values that the first run saw, whatever
compaction has done since. A batch's look-ups see the topic as it was when the batch was planned.
"""

from collections.abc import Callable, Iterator
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

from emberlog_common.errors import DefinitionError
from emberlog_pipelines.api.keys import key_text


@dataclass(eq=False)
class Lookup:
    """A compacted topic as a table. A validator that has one as an attribute can use its `get`, and `in`.

    >>> class Embargo(Validator):
    ...     embargoes = Lookup("embargoes", format="string")
    ...     def check(self, order):
    ...         return fail("embargoed") if order.country in self.embargoes else PASS
    >>> harness = Harness([Embargo()], schema="country string")
    >>> harness.send("embargoes", {"value": "it sank"}, key="Atlantis")
    >>> harness.check({"country": "Atlantis"}).status
    'FAILED'

    Args:
        topic: The topic. Its keys are text, or have a schema in the registry. For a key of several fields, use a tuple.
        schema: As for `App.validate`.
        format: As for `App.validate`.
        must_exist: Refuses to start if the topic is missing. By default it is created, with a warning.
    """

    topic: str
    _: KW_ONLY
    schema: Any = None
    format: str | None = None
    must_exist: bool = False
    _find: Callable[[str], Any] | None = field(default=None, init=False, repr=False)

    def get(self, key: object, default: Any = None) -> Any:
        """Returns the latest value of `key`, or else `default`. Outside check and apply, it raises EmberlogError."""
        if self._find is None:
            raise DefinitionError(f"the look-up in {self.topic} works only inside check() and apply()")
        text = key_text(key) if isinstance(key, tuple) else None if key is None else str(key)
        value = None if text is None else self._find(text)
        return default if value is None else value

    def __contains__(self, key: object) -> bool:
        return self.get(key) is not None


def lookups_of(validator: object) -> Iterator[Lookup]:
    attributes: dict[str, Any] = {}
    for owner in (*reversed(type(validator).__mro__), validator):
        attributes.update(vars(owner))
    return (value for value in attributes.values() if isinstance(value, Lookup))
