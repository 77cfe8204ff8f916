"""Whose fault an SMTP server's refusal is. An answer to RCPT or DATA may as well be about us."""

import re
from enum import Enum

TOO_LARGE = 552

_ADDRESS = re.compile(r"\S*@\S*")
_STATUS = re.compile(r"[45]\.(\d{1,3}\.\d{1,3})\b")  # RFC 3463's subject and detail
_STATUS_OF_THE_MESSAGE = re.compile(r"1\.([1-46]|10)|2\.[13]|3\.4|6\.\d+")  # no such mailbox; too large; bad content
_STATUS_OF_OURS = re.compile(r"1\.[78]|3\.[0-25]|4\.5|5\.[015]|7\.(8|9|1[01]|2[0-7])")
_WORDS_OF_OURS = re.compile(
    r"sender|sending|send ?as|submission|client|relay|authenticat|not verified|[he]{2}lo\b|\bip\b|\brate\b|too many"
    r"|daily|hourly|(black|block) ?list|spamhaus|reputation|\b(spf|dkim|dmarc)\b",
    re.IGNORECASE,
)
_WORDS_OF_THE_MESSAGE = re.compile(r"recipient|user|mailbox|spam|virus|content|too (large|big)", re.IGNORECASE)
_NO_SUCH_RECIPIENT = (501, 550, 551, 553)


class Fault(Enum):
    MESSAGE = "the recipient or the message is refused for good"
    OURS = "our sender, address, login or quota is refused, which may be mended in time"
    UNCLEAR = "it is put off, or the answer does not say whose fault it is"


def fault_of(command: str, code: int, reply: bytes) -> Fault:
    text = _ADDRESS.sub("", reply.decode(errors="replace"))  # an address may hold any word
    status = found[1] if (found := _STATUS.match(text)) else ""
    if code >= 500 and _STATUS_OF_THE_MESSAGE.fullmatch(status):
        return Fault.MESSAGE
    if _STATUS_OF_OURS.fullmatch(status) or _WORDS_OF_OURS.search(text):
        return Fault.OURS
    is_plain = code == TOO_LARGE or (command == "RCPT" and code in _NO_SUCH_RECIPIENT and not status.startswith("7."))
    return Fault.MESSAGE if code >= 500 and (is_plain or _WORDS_OF_THE_MESSAGE.search(text)) else Fault.UNCLEAR
