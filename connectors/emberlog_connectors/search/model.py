"""Documents and queries, checked and put in one form, so that both engines give the same answers."""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime, timedelta
from typing import Any, NamedTuple, Protocol

from emberlog_common.errors import EmberlogError

FORMAT_VERSION = 1
MAX_ID_BYTES = 512
MAX_VALUE_BYTES = 8192
MAX_TEXT_LENGTH = 1_000_000
MAX_TERMS = 64
MAX_PAGE = 1000
MAX_DEPTH = 10_000
MAX_VERSION = 9 * 10**18

FIELD_NAME = re.compile(r"[\w -]{1,100}")

_MAX_WORD_LENGTH = 100
_ACCENTS = re.compile("[\u0300-\u036f]")
_UNSPACED = re.compile("([\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff])")  # Thai, kana and Han: each sign is a word
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


class SearchError(EmberlogError):
    """The index can't be used, and trying again won't help."""


class Unavailable(SearchError):
    """The engine is down or busy. Any call may raise this, and may succeed if it is repeated.

    >>> worth_retrying = (SearchIndex.Unavailable, TimeoutError)
    """


class BadQuery(SearchError):
    """A search is malformed or beyond a limit.

    >>> SearchIndex("orders.index").search(limit=-1)
    Traceback (most recent call last):
    BadQuery: limit must be from 0 to 1,000
    """


class Rejected(SearchError):
    """Some documents were refused, and the others were written. `reasons` maps each refused id to its cause.

    >>> SearchIndex("orders.index").upsert([{"id": "o-1", "time": "noon"}])
    Traceback (most recent call last):
    Rejected: the search index refused the document 'o-1': time must be a datetime
    """

    def __init__(self, reasons: dict[str, str]) -> None:
        (first, reason), others = next(iter(reasons.items())), len(reasons) - 1
        more = f" (and {others} more)" if others else ""
        super().__init__(f"the search index refused the document {first[:100]!r}: {reason}{more}")
        self.reasons = reasons


class Hits(NamedTuple):
    ids: list[str]
    total: int


class Document(NamedTuple):
    id: str
    version: int
    text: str
    fields: dict[str, list[str]]
    time_ms: int | None


class SearchQuery(NamedTuple):
    phrases: list[str]
    fields: dict[str, list[str]]
    since_ms: int | None
    until_ms: int | None
    limit: int
    offset: int


class Engine(Protocol):
    """The writes return the reasons for what they refused, by id."""

    def upsert(self, documents: Sequence[Document]) -> dict[str, str]: ...
    def delete(self, versions: Mapping[str, int | None]) -> dict[str, str]: ...
    def search(self, query: SearchQuery) -> Hits: ...
    def clear(self) -> None: ...
    def purge(self) -> None: ...
    def close(self) -> None: ...


class _Separators(dict[int, int]):
    def __missing__(self, code: int) -> int:
        self[code] = code if unicodedata.category(chr(code))[0] in "LNM" else ord(" ")
        return self[code]


_SEPARATORS = _Separators()


def words(text: str) -> str:
    """Reduces text to words with no case or accents and a space between them, in which no engine finds syntax."""
    plain = _ACCENTS.sub("", unicodedata.normalize("NFKD", text).casefold()).translate(_SEPARATORS)
    return " ".join(word[:_MAX_WORD_LENGTH] for word in _UNSPACED.sub(r" \1 ", plain).split())


def document(given: Mapping[str, Any]) -> Document:
    """Checks a user's document and puts it in the engines' form. Raises ValueError if it is malformed."""
    if unknown := given.keys() - {"id", "version", "text", "fields", "time"}:
        raise ValueError(f"{min(unknown)!r} is none of id, version, text, fields and time")
    text = given.get("text") or ""
    if not isinstance(text, str) or len(text) > MAX_TEXT_LENGTH:
        raise ValueError(f"its text must be a string of at most {MAX_TEXT_LENGTH:,} characters")
    return Document(
        checked_id(given.get("id")),
        checked_version(given.get("version")) or 0,
        text.encode(errors="replace").decode(),
        _fields(given.get("fields") or {}),
        _milliseconds(given.get("time"), "time"),
    )


def query(
    text: str, fields: Mapping[str, Any], since: datetime | None, until: datetime | None, limit: int, offset: int
) -> SearchQuery:
    if not 0 <= limit <= MAX_PAGE:
        raise BadQuery(f"limit must be from 0 to {MAX_PAGE:,}")
    if not 0 <= offset <= MAX_DEPTH - limit:
        raise BadQuery(f"offset must be from 0 to {MAX_DEPTH:,} less the limit: narrow the time range to go further")
    phrases = [phrase for term in text.split() if (phrase := words(term))]
    if sum(len(phrase.split()) for phrase in phrases) > MAX_TERMS:
        raise BadQuery(f"a search has at most {MAX_TERMS} words")
    try:
        exact = _fields(fields)
        if sum(max(len(values), 1) for values in exact.values()) > MAX_PAGE or len(exact) > MAX_TERMS:
            raise ValueError(f"a search has at most {MAX_TERMS} fields and {MAX_PAGE:,} values")
        return SearchQuery(phrases, exact, _milliseconds(since, "since"), _milliseconds(until, "until"), limit, offset)
    except ValueError as mistake:
        raise BadQuery(str(mistake)) from None


def checked_id(given: Any) -> str:
    if not isinstance(given, str) or not 1 <= len(given.encode()) <= MAX_ID_BYTES:
        raise ValueError(f"its id must be a string of 1 to {MAX_ID_BYTES} bytes")
    return given


def checked_version(given: Any) -> int | None:
    if given is None or (isinstance(given, int) and 0 <= given <= MAX_VERSION):
        return given
    raise ValueError(f"its version must be a whole number from 0 to {MAX_VERSION:.0e}")


def _fields(given: Mapping[str, Any]) -> dict[str, list[str]]:
    fields = {}
    for name, value in given.items():
        if not isinstance(name, str) or not FIELD_NAME.fullmatch(name) or name.isspace():
            raise ValueError(
                f"a field's name is 1 to 100 letters, digits, spaces, dashes or underscores: {name!r:.100}"
            )
        if value is not None:
            values = value if isinstance(value, list | tuple | set | frozenset) else [value]
            fields[name] = sorted({_value(name, each) for each in values if each is not None})
    return fields


def _value(name: str, value: Any) -> str:
    if isinstance(value, Mapping | list | tuple | bytes):
        raise ValueError(f"the field {name} must hold a plain value, or a list of them")
    text = str(value).lower() if isinstance(value, bool) else str(value)
    if len(text.encode()) > MAX_VALUE_BYTES:
        raise ValueError(f"a value of the field {name} is longer than {MAX_VALUE_BYTES:,} bytes")
    return text


def _milliseconds(moment: Any, name: str) -> int | None:
    if moment is None:
        return None
    if not isinstance(moment, datetime):
        raise ValueError(f"{name} must be a datetime")
    return ((moment if moment.tzinfo else moment.replace(tzinfo=UTC)) - _EPOCH) // timedelta(milliseconds=1)
