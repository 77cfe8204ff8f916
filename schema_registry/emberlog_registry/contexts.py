"""Contexts: groups of subjects, each with ids of its own.

`:.staging:pay-value` is the subject `pay-value` in the context `.staging`, and `:.staging:` is that context itself.
A name with no such prefix is in the default context, `.`.
"""

DEFAULT = "."
SHARED = ":.__GLOBAL:"  # where Confluent keeps the settings that all contexts fall back on
EVERY = ":*:"  # in place of a context, where a listing takes a prefix


def split(subject: str, context: str = DEFAULT) -> tuple[str, str]:
    """Returns the subject's context, or `context` if it names none, and the rest of its name."""
    if not subject.startswith(":."):
        return context, subject
    context, _, name = subject[1:].partition(":")
    return context, name


def context_of(subject: str) -> str:
    return split(subject)[0]


def qualified(subject: str, context: str = DEFAULT) -> str:
    """Returns the one spelling under which a subject is stored, when it is named from within `context`."""
    context, name = split(subject, context)
    return name if context == DEFAULT else f":{context}:{name}"


def has_prefix(subject: str, prefix: str) -> bool:
    """A prefix matches within its own context, unless it starts with `:*:`."""
    context, name = split(subject)
    wanted, start = (context, prefix.removeprefix(EVERY)) if prefix.startswith(EVERY) else split(prefix)
    return context == wanted and name.startswith(start)


def scopes(subject: str | None) -> list[str | None]:
    """Returns where a subject's settings come from, the narrowest first. None is the whole registry."""
    own = [] if subject is None else [subject, qualified("", context_of(subject))]
    return [*own, None, SHARED]
