"""Sends what is owed: a message for each decided order that has an address, and no outcome in the topic of emails.

Mailers share that topic's partitions as a consumer group, and each serves the orders whose outcomes go to its own.
The outcome is written after the server has taken the message. A kill between the two sends it again, under the same
Message-ID.
"""

import hashlib
import logging
import re
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import closing, contextmanager
from datetime import UTC, datetime
from decimal import Decimal, localcontext
from email.message import EmailMessage
from email.utils import parseaddr
from pathlib import Path
from typing import NamedTuple

from confluent_kafka import Consumer

from emberlog import EmberlogError
from emberlog_orders import model
from emberlog_orders.mail.addresses import deliverable
from emberlog_orders.mail.carriers import Maildir, RefusedError, Smtp, erase
from emberlog_orders.settings import MailSettings, Settings
from emberlog_orders.view.database import OrderState, find_order, value_of
from emberlog_orders.view.folding import shard_of
from emberlog_orders.view.follower import ViewUpdater, Worker, open_view
from emberlog_orders.view.log import RECORD_VERSION, LogClient

GROUP = "order-mailer"

_BATCH = 500
_SESSION_MS = 10_000
_LONGEST_SEND_MS = 2 * 3_600_000  # the group would otherwise give a message that is under way to another mailer
_FIRST_RETRY_SECONDS = 1.0
_LONGEST_RETRY_SECONDS = 900

_logger = logging.getLogger(__name__)

_FIT_FOR_SUBJECT = re.compile(r"[\w#/.:-]{1,60}")
# The fraud check's findings are not for the customer.
_REASONS = {
    "inventory": "Some of it is not in stock.",
    "details": "It has no items, or an item with a wrong code, quantity or price.",
}


class _Task(NamedTuple):
    serial: int
    id: str
    tries: int
    since: float | None


class Mailer(Worker):
    longest_pause_seconds = 30.0
    longest_stop_seconds = 30.0  # a mail server may take minutes to answer

    def __init__(self, follower: ViewUpdater, settings: MailSettings, maildir: Path) -> None:
        super().__init__("sending mail")
        self.carrier = Smtp(settings, settings.host) if settings.host else Maildir(maildir)
        self._follower, self._database, self._settings, self._maildir = follower, follower.database, settings, maildir
        self.shards: set[int] = set()
        self._news = threading.Event()
        self._unrecorded: tuple[str, str] | None = None
        self._member: Consumer | None = None
        follower.listeners.append(lambda _: self._news.set())

    def __exit__(self, *details: object) -> None:
        super().__exit__(*details)
        if self._member:
            self._member.close()

    def work(self) -> None:
        self._erase_forgotten()
        self._record()
        try:
            while not self.stopping.is_set() and (tasks := self._due()):
                self._serve(tasks)
                self._erase_forgotten()
        finally:
            self.carrier.hang_up()
        self.stopping.wait(0.1)

    def _poll_group(self) -> set[int]:
        """The shards that are this mailer's now."""
        if self._member is None:
            # A member with a name gets its partitions back at once after a restart.
            name = self._database.note("member") or uuid.uuid4().hex
            self._database.set_note("member", name)
            settings = {"session_timeout_ms": _SESSION_MS, "heartbeat_interval_ms": 1000, "auto_offset_reset": "latest"}
            self._member = self._follower.log.consumer(
                GROUP, group_instance_id=name, max_poll_interval_ms=_LONGEST_SEND_MS, **settings
            )
            self._member.subscribe([model.EMAILS])
        for message in self._member.consume(_BATCH, 0):
            if (error := message.error()) and not error.retriable():
                with closing(self._member):
                    self._member = None
                raise EmberlogError(f"the group {GROUP}: {error.str()}")
        self.shards = {each.partition for each in self._member.assignment()}
        return self.shards

    def _due(self) -> list[_Task]:
        shards = self._poll_group()
        query = f"SELECT serial, id, tries, since FROM changes WHERE shard IN ({','.join('?' * len(shards))})"
        with self._database.reading() as db:
            rows = db.execute(f"{query} AND due <= ? LIMIT ?", (*shards, time.time(), _BATCH))
            return [_Task(*row) for row in rows]

    def _serve(self, tasks: list[_Task]) -> None:
        done = []
        try:
            for task in tasks:
                if self._owed(task.id):
                    if self.stopping.is_set() or shard_of(task.id) not in self._poll_group():
                        return
                    # Another mailer may have sent it, or its customer may have been forgotten a moment ago.
                    if not self._catch_up() or ((state := self._owed(task.id)) and not self._attempt(task, state)):
                        continue
                done.append((task.serial,))
        finally:
            with self._database.writing() as db:
                db.executemany("DELETE FROM changes WHERE serial = ?", done)

    def _owed(self, id: str) -> OrderState | None:
        with self._database.reading() as db:
            state = None if value_of(db, "SELECT 1 FROM emails WHERE id = ?", id) else find_order(db, id)
        return state if state and state.order.email and state.verdict in ("VALIDATED", "FAILED") else None

    def _catch_up(self) -> bool:
        """False if that took so long that the group may have changed."""
        ends, deadline = self._follower.ends(), time.monotonic() + _SESSION_MS / 2000
        while not self._follower.has_reached(ends):
            if self.stopping.is_set() or time.monotonic() > deadline:
                return False
            self._news.wait(0.1)
            self._news.clear()
        return True

    def _attempt(self, task: _Task, state: OrderState) -> bool:
        """False if it is to be tried again."""
        outcome, now = "SENT", time.time()
        try:
            self.carrier.send(letter_name(task.id), compose(state, self._settings.sender))
        except (RefusedError, ValueError) as refusal:
            is_final = not isinstance(refusal, RefusedError) or refusal.is_final
            is_ours = isinstance(refusal, RefusedError) and refusal.is_ours
            since = now if is_ours else task.since or now  # our own fault uses up none of the message's time
            if is_ours and not task.tries:
                _logger.warning("the message for the order %r waits: %s", task.id, refusal)
            if is_ours or (not is_final and now - since < self._settings.give_up_hours * 3600):
                due = now + min(_FIRST_RETRY_SECONDS * 2 ** min(task.tries, 30), _LONGEST_RETRY_SECONDS)
                with self._database.writing() as db:
                    change = "UPDATE changes SET tries = tries + 1, since = ?, due = ? WHERE serial = ?"
                    db.execute(change, (since, due, task.serial))
                return False
            outcome = "REFUSED" if is_final else "EXPIRED"
            _logger.warning("the message for the order %r is given up: %s", task.id, refusal)
        self._unrecorded = (task.id, outcome)
        self._record()
        self.recovered()
        return True

    def _record(self) -> None:
        """Nothing else is sent until the log has the last outcome."""
        if self._unrecorded:
            id, outcome = self._unrecorded
            self._follower.log.write(
                model.EMAILS, id.encode(), RECORD_VERSION + outcome.encode(), shard_of(id)
            ).result()
            self._unrecorded = None

    def _erase_forgotten(self) -> None:
        forgettings = self._database.note("forgettings")
        if forgettings != self._database.note("forgettings_heeded"):
            with self._database.reading() as db:
                names = {letter_name(id) for (id,) in db.execute("SELECT id FROM orders WHERE forgotten")}
            erase(self._maildir, names)
            self._database.set_note("forgettings_heeded", forgettings)


@contextmanager
def email_service(log: LogClient, settings: Settings, data_dir: Path) -> Iterator[Mailer]:
    with (
        open_view(log, settings, data_dir / "shop" / "mail", GROUP, model.EMAILS) as follower,
        Mailer(follower, settings.mail, data_dir / "shop" / "Maildir") as mailer,
    ):
        yield mailer


def letter_name(order_id: str) -> str:
    return f"order.{hashlib.sha256(order_id.encode()).hexdigest()[:32]}"


def compose(state: OrderState, sender: str) -> EmailMessage:
    """Returns plain text that is the same each time. Raises ValueError if the order's address is not one."""
    order = state.order
    outcome = "is confirmed" if state.verdict == "VALIDATED" else "could not be accepted"
    outcome = "is cancelled" if state.status == "CANCELLED" else outcome
    message = EmailMessage()
    message["From"] = sender
    message["To"] = deliverable(order.email or "")
    shown_id = f" {order.order_id}" if _FIT_FOR_SUBJECT.fullmatch(order.order_id) else ""
    message["Subject"] = f"Your order{shown_id} {outcome}"
    message["Date"] = datetime.fromtimestamp((state.decided_ms or 0) / 1000, UTC)
    message["Message-ID"] = f"<{letter_name(order.order_id)}@{deliverable(parseaddr(sender)[1]).rpartition('@')[2]}>"
    message["Auto-Submitted"] = "auto-generated"

    failed = state.decision.failed_checks if state.decision else ()
    reasons = [_REASONS[finding.check] for finding in failed if finding.check in _REASONS]
    items = [f"  {line.quantity} x {_one_line(line.sku)} at {_amount(line.unit_price)}" for line in order.lines]
    with localcontext(prec=60):
        total = _amount(sum((line.quantity * line.unit_price for line in order.lines), Decimal(0)))
    text = [f"Your order {_one_line(order.order_id)} {outcome}.", *reasons, "", *items, "", f"Total: {total}"]
    message.set_content("\n".join(text), cte="quoted-printable")
    return message


def _one_line(text: str) -> str:
    return "".join(character if character.isprintable() else " " for character in text)


def _amount(amount: Decimal) -> str:
    return f"{amount:.4f}".removesuffix("00")
