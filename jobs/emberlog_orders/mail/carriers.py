"""Where messages go: an SMTP server, or a Maildir."""

import ipaddress
import os
import re
import smtplib
import ssl
from collections.abc import Collection
from contextlib import suppress
from email import policy
from email.message import EmailMessage
from pathlib import Path

from emberlog import EmberlogError, toolkit
from emberlog_orders.settings import MailSettings

PASSWORD_VARIABLE = "EMBERLOG_SMTP_PASSWORD"

_TIMEOUT_SECONDS = 30
_TOO_LARGE = 552
_AS_A_FILE = policy.default.clone(utf8=True)
_NOT_ABOUT_THE_MESSAGE = (421, 530, 534, 535, 538)  # the server is closing, or wants TLS or a login


class RefusedError(Exception):
    """The server will not take this message. Its own words are left out, since they may quote the address."""

    def __init__(self, code: int, reply: bytes = b"") -> None:
        super().__init__(f"the mail server answered {code}")
        # "Relay access denied" is about our login or address, which may be mended in time.
        self.is_final = code >= 500 and not re.search(rb"relay|authenticat", reply, re.IGNORECASE)


class Smtp:
    """A failure that is not about one message is an EmberlogError: no message is given up for a wrong setting."""

    def __init__(self, settings: MailSettings, host: str) -> None:
        self._host, self._port, self._username = host, settings.port, settings.username
        self._password = os.environ.get(PASSWORD_VARIABLE, "")
        self._security = settings.security or _usual_security(host, settings)
        self._connection: smtplib.SMTP | None = None
        self.place = f"{host}:{settings.port}"
        if self._username and not self._password:
            raise EmberlogError(f"mail.username is set, so {PASSWORD_VARIABLE} must hold the password")
        if not (self._username or "").isascii() or not self._password.isascii():
            raise EmberlogError(f"mail.username and {PASSWORD_VARIABLE} must be ASCII")
        try:
            self._tls = ssl.create_default_context(cafile=settings.ca_file)
        except OSError as failure:
            raise EmberlogError(f"mail.ca_file {settings.ca_file}: {failure.strerror}") from None

    def send(self, name: str, message: EmailMessage) -> None:
        try:
            self._connection = self._connection or self._connect()
            self._send(self._connection, message)
        except OSError as failure:  # which smtplib's errors are too
            self.hang_up()
            raise EmberlogError(f"the mail server at {self.place}: {failure}") from None

    def hang_up(self) -> None:
        connection, self._connection = self._connection, None
        if connection:
            with suppress(OSError):
                connection.quit()
            connection.close()

    def _send(self, connection: smtplib.SMTP, message: EmailMessage) -> None:
        try:
            connection.send_message(message)
            return
        except smtplib.SMTPNotSupportedError:  # an address that is not ASCII needs SMTPUTF8
            raise RefusedError(553) from None
        except smtplib.SMTPSenderRefused as refusal:
            raise RefusedError(_TOO_LARGE) if refusal.smtp_code == _TOO_LARGE else refusal from None
        except smtplib.SMTPRecipientsRefused as refusal:
            ((code, reply),) = refusal.recipients.values()
        except smtplib.SMTPDataError as refusal:
            code, reply = refusal.smtp_code, b""
        if code in _NOT_ABOUT_THE_MESSAGE:
            raise smtplib.SMTPException(f"it answered {code}")
        raise RefusedError(code, reply)

    def _connect(self) -> smtplib.SMTP:
        connection = (
            smtplib.SMTP_SSL(self._host, self._port, timeout=_TIMEOUT_SECONDS, context=self._tls)
            if self._security == "tls"
            else smtplib.SMTP(self._host, self._port, timeout=_TIMEOUT_SECONDS)
        )
        try:
            if self._security == "starttls":
                connection.starttls(context=self._tls)
            if self._username:
                connection.login(self._username, self._password)
        except OSError:
            connection.close()
            raise
        return connection


def _usual_security(host: str, settings: MailSettings) -> str:
    is_local = host == "localhost"
    with suppress(ValueError):
        is_local = ipaddress.ip_address(host).is_loopback
    if settings.port == 465:
        return "tls"
    return "none" if is_local and not settings.username else "starttls"


class Maildir:
    """A message's file is named after its order, so writing it again makes no second one."""

    def __init__(self, folder: Path) -> None:
        self._folder, self.place = folder, str(folder)
        try:
            for part in ("tmp", "new", "cur"):
                (folder / part).mkdir(mode=0o700, parents=True, exist_ok=True)
        except OSError as failure:
            raise EmberlogError(f"{folder}: {failure.strerror}") from None

    def send(self, name: str, message: EmailMessage) -> None:
        content = message.as_bytes(policy=_AS_A_FILE)
        try:
            toolkit.write_atomically(self._folder / "new" / name, content, draft=self._folder / "tmp" / name)
        except OSError as failure:
            raise EmberlogError(f"{self._folder}: {failure.strerror}") from None

    def hang_up(self) -> None:
        pass


def erase(maildir: Path, names: Collection[str]) -> None:
    """A mail reader moves a file to cur/, and adds to its name."""
    for file in maildir.glob("*/order.*"):
        if file.name.partition(":")[0].partition(",")[0] in names:
            file.unlink(missing_ok=True)
