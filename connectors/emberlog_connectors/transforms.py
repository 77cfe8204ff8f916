"""Keeps a writer away from a subject whose data contract changes what is written, as by encrypting it."""

from emberlog_common.kafka.connection import Connection
from emberlog_connectors.errors import OptionError
from emberlog_connectors.registry import registry_client
from emberlog_registry.client import NotFoundError
from emberlog_registry.contracts import Rule

_ON_WRITING = ("WRITE", "WRITEREAD")


def transforms_of(connection: Connection, subject: str) -> list[Rule]:
    """Returns the rules of the subject's latest version that a Confluent serializer would change a record by."""
    try:
        rule_set = registry_client(connection).latest(subject).source.rule_set
    except NotFoundError:
        return []
    rules = map(Rule.tidied, rule_set.rules if rule_set else ())
    return [rule for rule in rules if rule.kind == "TRANSFORM" and rule.mode in _ON_WRITING and not rule.disabled]


def refuse_transforms(connection: Connection, subject: str, applied: list[Rule] | None = None) -> None:
    """`applied` are the rules that the records went through before, if they are copies."""
    for rule in transforms_of(connection, subject):
        if rule not in (applied or ()):
            raise OptionError(
                f"the subject {subject} has the {rule.type} rule {rule.name!r}, and Emberlog runs no transform, so "
                "it would write records that the rule has not changed: write them with a Confluent serializer"
            )
