"""Where messages go: an SMTP server, or a Maildir."""

import ipaddress
import os
import smtplib
from collections.abc import Collection
from contextlib import suppress
from email import policy
from email.message import EmailMessage
from pathlib import Path
from typing import cast

from emberlog import EmberlogError, toolkit
from emberlog_orders.mail.replies import TOO_LARGE, Fault, fault_of
from emberlog_orders.settings import MailSettings

PASSWORD_VARIABLE = "EMBERLOG_SMTP_PASSWORD"

# RFC 5321, 4.5.3.2. A client that gives up sooner on the answer to a message sends it twice.
_GREETING_SECONDS = 300
_ANSWER_SECONDS = 600
_QUIT_SECONDS = 5
_AS_A_FILE = policy.default.clone(utf8=True)
_NOT_ABOUT_THE_MESSAGE = (421, 530, 534, 535, 538)  # the server is closing, or wants TLS or a login


class RefusedError(Exception):
    """The server will not take this message. Its own words are left out, since they may quote the address."""

    def __init__(self, code: int, fault: Fault) -> None:
        super().__init__(f"the mail server answered {code}: {fault.value}")
        self.is_final, self.is_ours = fault is Fault.MESSAGE, fault is Fault.OURS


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
            self._tls = toolkit.tls_context(settings.ca_file)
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
                _wait_for(connection, _QUIT_SECONDS)
                connection.quit()
            connection.close()

    def _send(self, connection: smtplib.SMTP, message: EmailMessage) -> None:
        try:
            connection.send_message(message)
            return
        except smtplib.SMTPNotSupportedError:  # an address that is not ASCII needs SMTPUTF8
            raise RefusedError(553, Fault.MESSAGE) from None
        except smtplib.SMTPSenderRefused as refusal:
            is_too_large = (
                refusal.smtp_code == TOO_LARGE and fault_of("MAIL", TOO_LARGE, refusal.smtp_error) is Fault.MESSAGE
            )
            raise RefusedError(TOO_LARGE, Fault.MESSAGE) if is_too_large else refusal from None
        except smtplib.SMTPRecipientsRefused as refusal:
            command, ((code, reply),) = "RCPT", refusal.recipients.values()
        except smtplib.SMTPDataError as refusal:
            command, code, reply = "DATA", refusal.smtp_code, cast(bytes, refusal.smtp_error)
        if code in _NOT_ABOUT_THE_MESSAGE:
            raise smtplib.SMTPException(f"it answered {code}")
        raise RefusedError(code, fault_of(command, code, reply))

    def _connect(self) -> smtplib.SMTP:
        connection = (
            smtplib.SMTP_SSL(self._host, self._port, timeout=_GREETING_SECONDS, context=self._tls)
            if self._security == "tls"
            else smtplib.SMTP(self._host, self._port, timeout=_GREETING_SECONDS)
        )
        try:
            if self._security == "starttls":
                connection.starttls(context=self._tls)
            if self._username:
                connection.login(self._username, self._password)
        except OSError:
            connection.close()
            raise
        _wait_for(connection, _ANSWER_SECONDS)
        return connection


def _wait_for(connection: smtplib.SMTP, seconds: float) -> None:
    if connection.sock:
        connection.sock.settimeout(seconds)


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
