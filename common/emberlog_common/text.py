"""Makes names and payloads that came from outside safe to show."""

import base64
from typing import Any


def printable(text: str) -> str:
    """Escapes whatever a terminal might obey."""
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def json_bytes(data: bytes | None) -> Any:
    """Returns text if the bytes are UTF-8, and otherwise an object that no text can be mistaken for."""
    try:
        return None if data is None else data.decode()
    except UnicodeDecodeError:
        return {"base64": base64.b64encode(data or b"").decode()}
