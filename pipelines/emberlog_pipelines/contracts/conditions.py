"""Runs one schema's conditions on a message, as confluent-kafka's serializer and deserializer do between them.

docs/reference/schemas.md lists where it differs from them on purpose.
"""

from collections.abc import Collection, Sequence
from datetime import timedelta
from functools import cache, cached_property, partial
from typing import Any

import celpy
import confluent_kafka.schema_registry as confluent
import msgspec
from celpy.celparser import CELParseError
from confluent_kafka.schema_registry.rules.cel.cel_executor import CelExecutor
from confluent_kafka.schema_registry.rules.cel.cel_field_executor import CelFieldExecutor
from confluent_kafka.schema_registry.serde import FieldContext, FieldTransformer, RuleContext

from emberlog_pipelines.api.records import EPOCH
from emberlog_pipelines.api.verdicts import PASS, Verdict, fail, finding, merged, warn
from emberlog_pipelines.contracts.messages import walk_of
from emberlog_registry.client import RegisteredSchema
from emberlog_registry.contracts import Rule, RuleSet

_SIDES = {"WRITE": {"WRITE"}, "READ": {"READ"}, "WRITEREAD": {"WRITE", "READ"}}


class Conditions:
    """It is false if there are none. `unfit` says why some can't be run, by name."""

    def __init__(self, schema: RegisteredSchema, skip: Collection[str], *, is_personal: bool) -> None:
        self.label = f"version {schema.version} of {schema.subject}"
        self._schema, self._is_personal, self._cel = schema, is_personal, _Cel()  # type: ignore[no-untyped-call]
        rule_set = schema.source.rule_set or RuleSet()
        listed = rule_set.domain_rules if rule_set.enable_at in (None, "ALL", "CLIENT") else None
        rules = [rule.tidied() for rule in listed or () if not rule.disabled and rule.name not in skip]
        rules = [rule for rule in rules if rule.mode in _SIDES]
        self._rules = [rule for rule in rules if rule.kind == "CONDITION"]
        causes = {rule.name: _why_unfit(rule, rules[rules.index(rule) + 1 :]) for rule in self._rules}
        self.unfit = {name: cause for name, cause in causes.items() if cause}
        metadata = msgspec.json.decode(msgspec.json.encode(schema.source.metadata or {}))
        # The executors read only its type and its tags, and hash it at every call.
        self._target = confluent.Schema("", schema.schema_type, metadata=confluent.Metadata.from_dict(metadata))

    def __bool__(self) -> bool:
        return bool(self._rules)

    def judge(self, message: Any, timestamp: int) -> Verdict:
        """The gravest verdict counts, and its detail names every rule that gave one as grave."""
        self._cel.timestamp = timestamp
        verdicts = [self._verdict(rule, message) for rule in self._rules]
        findings = [finding("", verdict, part=index) for index, verdict in enumerate(verdicts) if verdict is not PASS]
        if not findings:
            return PASS
        gravest = merged(findings)
        return Verdict(gravest.result, gravest.reason, gravest.detail)

    def described(self, cause: Exception) -> str:
        """A library's messages may quote values, and a verdict's detail is not encrypted."""
        if self._is_personal:
            return type(cause).__name__
        return str(cause.args[0] if cause.args else repr(cause)).partition(" (in activation")[0][:300]

    def _verdict(self, rule: Rule, message: Any) -> Verdict:
        problem, breach = self.unfit.get(rule.name), None
        try:
            breach = None if problem else self._breach(rule, message)
        except Exception as cause:
            problem = self.described(cause)
        except BaseException as interruption:  # the time limit's, whose verdict shows the note
            interruption.add_note(f"in the rule {rule.name} ({self.label})")
            raise
        if not (problem or breach):
            if _stops(rule, rule.on_success or "NONE"):
                return fail(rule.name, f"it holds, and its onSuccess is {rule.on_success} ({self.label})")
            return PASS
        detail = f"it can't be run: {problem}" if problem else breach
        objection = partial(Verdict, "ERROR") if problem else fail
        return (objection if _stops(rule, rule.on_failure or "ERROR") else warn)(rule.name, f"{detail} ({self.label})")

    def _breach(self, rule: Rule, message: Any) -> str | None:
        """Says what the message breaks, or returns None if the condition holds."""
        # With no tags here, `visit` sees every field. A walk takes any `false` that it passes over for a breach.
        bare = confluent.Rule(
            rule.name, None, confluent.RuleKind.CONDITION, None, rule.type, None, None, rule.expr, None, None, False
        )
        walk = self._walk if _type_of(rule) == "CEL_FIELD" else None
        context = RuleContext(None, None, None, self._target, "", confluent.RuleMode.WRITE, bare, 0, [bare], None, walk)  # type: ignore[arg-type]
        if walk is None:
            return None if self._cel.transform(context, message) else rule.doc or rule.expr
        holds, broken = _CelField(self._cel).new_transform(context), list[str]()

        def visit(context: RuleContext, field: FieldContext, value: Any) -> Any:
            if (not rule.tags or field.tags.intersection(rule.tags)) and holds(context, field, value) is False:
                broken.append(field.name)
            return value is False or value  # a walk raises at `False`

        walk(context, visit, message)
        return f"{', '.join(dict.fromkeys(broken))}: {rule.doc or rule.expr}" if broken else None

    @cached_property
    def _walk(self) -> FieldTransformer:
        return walk_of(self._schema)


class _Cel(CelExecutor):
    timestamp = 0

    def execute_rule(self, ctx: RuleContext, expr: str, args: Any) -> Any:
        args["now"] = celpy.celtypes.TimestampType(EPOCH + timedelta(milliseconds=self.timestamp))
        result = super().execute_rule(ctx, expr, args)
        if isinstance(result, Exception):
            raise result
        if not isinstance(result, bool):
            raise TypeError(f"it gives {type(result).__name__}, and not a boolean")
        return result


class _CelField(CelFieldExecutor):
    def __init__(self, cel: _Cel) -> None:
        self._executor = cel


def _type_of(rule: Rule) -> str:
    return (rule.type or "").upper()


def _why_unfit(rule: Rule, later: Sequence[Rule]) -> str | None:
    if _type_of(rule) not in ("CEL", "CEL_FIELD"):
        return f"its type is {rule.type}, not CEL or CEL_FIELD"
    for other in later:
        # Writers run the rules in order and readers in reverse, so either way this one comes between it and the log.
        if other.kind == "TRANSFORM" and _SIDES[other.mode or ""] >= _SIDES[rule.mode or ""]:
            return f"the log holds what the later rule {other.name} makes of the record"
    guard, has_guard, body = (rule.expr or "").partition(";")
    try:
        for expression in [guard, body] if has_guard and guard.strip() else [body if has_guard else guard]:
            _environment().compile(expression)
    except (CELParseError, RecursionError):
        return f"{expression.strip()!r} is not CEL"
    return None


@cache
def _environment() -> celpy.Environment:
    return celpy.Environment()


def _stops(rule: Rule, action: str) -> bool:
    """Every action but NONE keeps a record from its reader. A rule for both sides may have one for each."""
    return any(each != "NONE" for each in (action.split(",")[:2] if rule.mode == "WRITEREAD" else [action]))
