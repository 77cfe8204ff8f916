from collections.abc import Iterable

from emberlog_common.errors import EmberlogError, FinalError
from emberlog_common.kafka.protocol.errors import ErrorCode, ProtocolError

DENIED: dict[int, str] = {
    ErrorCode.topic_authorization_failed: "topic",
    ErrorCode.group_authorization_failed: "group",
    ErrorCode.transactional_id_authorization_failed: "transactional id",
    ErrorCode.cluster_authorization_failed: "cluster",
}


class BrokerUnavailableError(EmberlogError):
    """No answer came, or only answers that say to try again."""


class UnsupportedApiError(EmberlogError):
    """The broker lacks an API, as Apache Kafka lacks Emberlog's extensions."""


class AccessError(FinalError):
    """TLS, the login or a missing right stands in the way, so trying again would not help."""


class ClientConfigError(EmberlogError):
    """A security setting is unknown, missing or wrong. The message never holds a secret."""


def require_answers(asked: Iterable[object], answered: Iterable[object]) -> None:
    """An answer that leaves out a topic or a partition says nothing about it, so the request is tried again."""
    if missing := set(asked).difference(answered):
        raise ProtocolError(ErrorCode.network_exception, f"the broker's answer left out {min(map(str, missing))}")


def raise_on_error(code: int, subject: str, message: str | None = None, *, needs: str | None = None) -> None:
    """`needs` names the right that the request takes, such as "Read on the topic orders"."""
    if not code:
        return
    try:
        known = ErrorCode(code)
    except ValueError:
        known, message = ErrorCode.unknown_server_error, message or f"error code {code}"
    if known in DENIED:
        reason = f"no ACL allows {needs}" if needs else f"{subject}: no ACL on the {DENIED[known]} allows this"
        raise AccessError(f"not authorized: {reason}")
    raise ProtocolError(known, f"{subject}: {message or known.name.replace('_', ' ')}")
