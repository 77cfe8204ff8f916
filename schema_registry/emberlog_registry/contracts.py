"""What a data contract adds to a schema: metadata and rules. The registry keeps them, and clients run the rules."""

from collections.abc import Iterator
from typing import Any, Literal

import msgspec

from emberlog_registry.errors import InvalidSchemaError

_MIGRATION_MODES = ("UPGRADE", "DOWNGRADE", "UPDOWN")


class JsonObject(msgspec.Struct, frozen=True, rename="camel", omit_defaults=True):
    """Spelled as in Confluent's JSON."""


class Metadata(JsonObject, frozen=True):
    tags: dict[str, tuple[str, ...]] | None = None  # by the path of a field
    properties: dict[str, str] | None = None
    sensitive: tuple[str, ...] | None = None  # names of properties

    def __bool__(self) -> bool:
        return bool(self.tags or self.properties or self.sensitive)

    def merged(self, over: "Metadata") -> "Metadata":
        """The result is sorted and has no empty part, so equal metadata is spelled one way."""
        tags, properties = (self.tags or {}) | (over.tags or {}), (self.properties or {}) | (over.properties or {})
        return Metadata(
            {path: tuple(sorted(set(tags[path]))) for path in sorted(tags)} or None,
            dict(sorted(properties.items())) or None,
            tuple(sorted({*(self.sensitive or ()), *(over.sensitive or ())})) or None,
        )

    def hashed(self) -> Iterator[str]:
        """Yields what goes into a GUID, in Confluent's order."""
        tidy = Metadata().merged(self)
        for path, tags in (tidy.tags or {}).items():
            yield from (path, *tags)
        for pair in (tidy.properties or {}).items():
            yield from pair
        yield from tidy.sensitive or ()


class Rule(JsonObject, frozen=True):
    name: str
    doc: str | None = None
    kind: Literal["TRANSFORM", "CONDITION"] | None = None
    mode: Literal["UPGRADE", "DOWNGRADE", "UPDOWN", "WRITE", "READ", "WRITEREAD"] | None = None
    type: str | None = None  # names the executor, such as CEL or ENCRYPT
    tags: tuple[str, ...] | None = None
    params: dict[str, str] | None = None
    expr: str | None = None
    on_success: str | None = None
    on_failure: str | None = None
    disabled: bool | None = None

    def tidied(self) -> "Rule":
        """Returns the rule with Confluent's defaults filled in, and with no empty part."""
        return msgspec.structs.replace(
            self,
            doc=self.doc or None,
            kind=self.kind or "TRANSFORM",
            mode=self.mode or "WRITEREAD",
            tags=tuple(sorted(set(self.tags or ()))) or None,
            params=dict(sorted((self.params or {}).items())) or None,
            expr=self.expr or None,
            on_success=self.on_success or None,
            on_failure=self.on_failure or None,
            disabled=bool(self.disabled),
        )

    def hashed(self) -> Iterator[str]:
        rule = self.tidied()
        params = (part for pair in (rule.params or {}).items() for part in pair)
        parts = (rule.name, rule.doc, rule.kind, rule.mode, rule.type, *(rule.tags or ()), *params, rule.expr)
        yield from filter(None, (*parts, rule.on_success, rule.on_failure, "\1" if rule.disabled else None))


class RuleSet(JsonObject, frozen=True):
    migration_rules: tuple[Rule, ...] | None = None
    domain_rules: tuple[Rule, ...] | None = None
    encoding_rules: tuple[Rule, ...] | None = None
    enable_at: str | None = None

    def __bool__(self) -> bool:
        return bool(self.rules)

    @property
    def rules(self) -> tuple[Rule, ...]:
        return (*(self.migration_rules or ()), *(self.domain_rules or ()), *(self.encoding_rules or ()))

    def merged(self, over: "RuleSet") -> "RuleSet":
        """A rule of `over` replaces the one with its name, and runs after those that stay."""

        def merge(old: tuple[Rule, ...] | None, new: tuple[Rule, ...] | None) -> tuple[Rule, ...] | None:
            replaced = {rule.name for rule in new or ()}
            kept = (rule for rule in old or () if rule.name not in replaced)
            return tuple(rule.tidied() for rule in (*kept, *(new or ()))) or None

        return RuleSet(
            merge(self.migration_rules, over.migration_rules),
            merge(self.domain_rules, over.domain_rules),
            merge(self.encoding_rules, over.encoding_rules),
            over.enable_at or self.enable_at,
        )

    def hashed(self) -> Iterator[str]:
        for rule in self.rules:
            yield from rule.hashed()

    def check(self) -> None:
        """Refuses a rule that no client would run."""
        names: set[str] = set()
        for index, rule in enumerate(self.rules):
            if not rule.name or not rule.type or rule.name in names:
                raise InvalidSchemaError(f"the rule {rule.name!r} needs a 'type', and a 'name' of its own")
            if (rule.mode in _MIGRATION_MODES) != (index < len(self.migration_rules or ())):
                raise InvalidSchemaError(
                    f"the rule {rule.name!r} has the wrong 'mode': migration rules, and no others, have one of "
                    + ", ".join(_MIGRATION_MODES)
                )
            names.add(rule.name)


def dropped_fields(given: Any, kept: Any, path: str = "") -> Iterator[str]:
    """Names what some JSON said, and lost on its way through our types. Without it a rule would be another rule."""
    if isinstance(given, dict):
        for name, value in given.items():
            if name in kept:
                yield from dropped_fields(value, kept[name], f"{path}{name}.")
            elif value:
                yield path + name
    elif isinstance(given, list):
        for item, kept_item in zip(given, kept, strict=True):
            yield from dropped_fields(item, kept_item, path)
