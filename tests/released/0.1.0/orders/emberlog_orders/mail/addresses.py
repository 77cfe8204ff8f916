"""Which email addresses the shop takes: one bare mailbox, with nothing that a header or SMTP would read as more."""

import re

import idna

_ATOM = r"[^\x00-\x20\x7f()<>\[\]:;@\\,.\"]+"
_LOCAL = re.compile(rf"{_ATOM}(?:\.{_ATOM})*")
_DOMAIN = re.compile(r"[A-Za-z0-9-]+(?:\.[A-Za-z0-9-]+)*")
_MAX_BYTES = 254


def deliverable(address: str) -> str:
    """The address with its domain in ASCII, or a ValueError that does not quote it."""
    if not address.isprintable() or len(address.encode()) > _MAX_BYTES:
        raise ValueError(f"an address has at most {_MAX_BYTES} bytes, and no control character")
    local, _, domain = address.rpartition("@")
    try:
        domain = domain if domain.isascii() else idna.encode(domain, uts46=True).decode()
    except UnicodeError:
        domain = ""
    # =? opens an encoded word, which a mail reader would turn into other text.
    if not _LOCAL.fullmatch(local) or "=?" in local or not _DOMAIN.fullmatch(domain):
        raise ValueError("it must be one address such as ann@example.com")
    return f"{local}@{domain}"
