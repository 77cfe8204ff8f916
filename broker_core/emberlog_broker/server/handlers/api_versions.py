"""ApiVersions: what this broker speaks."""

import re

from emberlog_broker.server.handler import HANDLERS, Body, Context, Message, handles
from emberlog_broker.server.rights import BEFORE_LOGIN
from emberlog_common.kafka.protocol.errors import ErrorCode

_SOFTWARE = re.compile(r"[a-zA-Z0-9](?:[a-zA-Z0-9.-]*[a-zA-Z0-9])?")

# Level 2 tells Java's producer to bump its epoch with every transaction (KIP-890).
_FEATURES: Body = {
    "supported_features": [{"name": "transaction.version", "min_version": 2, "max_version": 2}],
    "finalized_features": [{"name": "transaction.version", "min_version_level": 2, "max_version_level": 2}],
    "finalized_features_epoch": 0,
}


@handles("api_versions", 0, 4, needs=BEFORE_LOGIN)
def api_versions(context: Context, request: Message) -> Body:
    if context.version >= 3 and not (
        _SOFTWARE.fullmatch(request.client_software_name) and _SOFTWARE.fullmatch(request.client_software_version)
    ):
        return {"error_code": ErrorCode.invalid_request}
    return {"api_keys": _ranges(), **_FEATURES}


def unsupported_version() -> Body:
    """For a client newer than we are. Sent as version 0, it tells the client which version to ask with."""
    return {"error_code": ErrorCode.unsupported_version, "api_keys": _ranges()}


def _ranges() -> list[Body]:
    return [
        {"api_key": key, "min_version": handler.advertised_min_version, "max_version": handler.max_version}
        for key, handler in sorted(HANDLERS.items())
    ]
