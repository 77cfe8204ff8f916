"""Runs one schema's conditions on a message, as confluent-kafka's serializer and deserializer do between them.

It differs in three ways. `now` is the record's timestamp, so that a replay agrees. Every condition is run, and not only
those up to the first that fails. And a rule that gives no boolean is an error, where confluent-kafka may let it pass.
"""

from collections.abc import Collection, Sequence
from datetime import timedelta
from functools import cache, cached_property
from typing import Any

import celpy
import confluent_kafka.schema_registry as confluent
import msgspec
from confluent_kafka.schema_registry.rules.cel.cel_executor import CelExecutor
from confluent_kafka.schema_registry.rules.cel.cel_field_executor import CelFieldExecutor
from confluent_kafka.schema_registry.serde import RuleConditionError, RuleContext

from emberlog_pipelines.api.records import EPOCH
from emberlog_pipelines.api.verdicts import PASS, Verdict, fail, finding, merged, warn
from emberlog_pipelines.contracts.messages import Fields, fields_of
from emberlog_registry.client import ResolvedSchema
from emberlog_registry.contracts import Rule, RuleSet

_SIDES = {"WRITE": {"WRITE"}, "READ": {"READ"}, "WRITEREAD": {"WRITE", "READ"}}


class Conditions:
    """It is false if there are none. `unfit` says why some can't be run, by name."""

    def __init__(self, label: str, schema: ResolvedSchema, skip: Collection[str], *, is_personal: bool) -> None:
        self.label, self._schema, self._is_personal = label, schema, is_personal
        rule_set = schema.source.rule_set or RuleSet()
        listed = rule_set.domain_rules if rule_set.enable_at in (None, "ALL", "CLIENT") else None
        rules = [rule.tidied() for rule in listed or () if not rule.disabled and rule.name not in skip]
        rules = [rule for rule in rules if rule.mode in _SIDES]
        self._rules = [rule for rule in rules if rule.kind == "CONDITION"]
        causes = {rule.name: _why_unfit(rule, rules[rules.index(rule) + 1 :]) for rule in self._rules}
        self.unfit = {name: f"{cause} ({label})" for name, cause in causes.items() if cause}
        self._cel = _Cel()

    def __bool__(self) -> bool:
        return bool(self._rules)

    def judge(self, message: Any, timestamp: int) -> Verdict:
        """The gravest verdict counts, and its detail names every rule that gave one as grave."""
        self._cel.timestamp = timestamp
        verdicts = [self._verdict(index, rule, message) for index, rule in enumerate(self._rules)]
        findings = [finding("", verdict, part=index) for index, verdict in enumerate(verdicts) if verdict is not PASS]
        if not findings:
            return PASS
        gravest = merged(findings)
        return Verdict(gravest.result, gravest.reason, gravest.detail)

    def _verdict(self, index: int, rule: Rule, message: Any) -> Verdict:
        if rule.name in self.unfit:
            return Verdict("ERROR", rule.name, f"it can't be run: {self.unfit[rule.name]}")
        try:
            holds = self._holds(index, rule, message)
        except Exception as cause:
            return Verdict("ERROR", rule.name, f"it can't be run: {self._described(cause)} ({self.label})")
        if holds:
            stops = _stops(rule, rule.on_success or "NONE")
            return (
                fail(rule.name, f"it holds, and its onSuccess is {rule.on_success} ({self.label})") if stops else PASS
            )
        objection = fail if _stops(rule, rule.on_failure or "ERROR") else warn
        return objection(rule.name, f"{rule.doc or rule.expr} ({self.label})")

    def _holds(self, index: int, rule: Rule, message: Any) -> bool:
        is_for_fields = (rule.type or "").upper() == "CEL_FIELD"
        walk, tags = self._fields if is_for_fields else (None, None)
        target, rules = self._translated
        context = RuleContext(
            None, None, None, target, "", confluent.RuleMode.WRITE, rules[index], index, rules, tags, walk
        )  # type: ignore[arg-type]
        if not is_for_fields:
            return bool(self._cel.transform(context, message))
        try:
            _CelField(self._cel).transform(context, message)
        except RuleConditionError:
            return False
        return True

    @cached_property
    def _fields(self) -> Fields:
        return fields_of(self._schema)

    @cached_property
    def _translated(self) -> tuple[confluent.Schema, list[confluent.Rule]]:
        """Returns the schema and the conditions as confluent-kafka's own objects."""
        source = msgspec.structs.replace(self._schema.source, rule_set=RuleSet(domain_rules=tuple(self._rules)))
        schema = confluent.Schema.from_dict(
            {"schemaType": source.type} | msgspec.json.decode(msgspec.json.encode(source.fields()))
        )
        return schema, schema.rule_set.domain_rules

    def _described(self, cause: Exception) -> str:
        """CEL's messages may quote values, and a verdict's detail is not encrypted."""
        if self._is_personal:
            return type(cause).__name__
        return str(cause.args[0] if cause.args else repr(cause)).partition(" (in activation")[0][:300]


class _Cel(CelExecutor):
    timestamp = 0

    def execute_rule(self, ctx: RuleContext, expr: str, args: Any) -> Any:
        args["now"] = celpy.celtypes.TimestampType(EPOCH + timedelta(milliseconds=self.timestamp))
        result = super().execute_rule(ctx, expr, args)
        if not isinstance(result, bool):
            raise (
                result if isinstance(result, Exception) else TypeError(f"it gives {type(result).__name__}, no boolean")
            )
        return result


class _CelField(CelFieldExecutor):
    def __init__(self, cel: _Cel) -> None:
        self._executor = cel


def _why_unfit(rule: Rule, later: Sequence[Rule]) -> str | None:
    if (rule.type or "").upper() not in ("CEL", "CEL_FIELD"):
        return f"its type is {rule.type}, not CEL or CEL_FIELD. Name it in the Contract's `skip` to go without it"
    for other in later:
        # Writers run the rules in order and readers in reverse, so either way this one comes between it and the log.
        if other.kind == "TRANSFORM" and _SIDES[other.mode or ""] >= _SIDES[rule.mode or ""]:
            return (
                f"the log holds the record only as the later rule {other.name} transforms it. If that leaves its "
                f"fields alone, name {other.name} in the Contract's `skip`"
            )
    guard, has_guard, body = (rule.expr or "").partition(";")
    try:
        for expression in [guard, body] if has_guard and guard.strip() else [body if has_guard else guard]:
            _environment().compile(expression)
    except (celpy.CELParseError, RecursionError):
        return f"{expression.strip()!r} is not CEL"
    return None


@cache
def _environment() -> celpy.Environment:
    return celpy.Environment()


def _stops(rule: Rule, action: str) -> bool:
    """Every action but NONE keeps a record from its reader. A rule for both sides may have one for each."""
    return any(each != "NONE" for each in (action.split(",")[:2] if rule.mode == "WRITEREAD" else [action]))
