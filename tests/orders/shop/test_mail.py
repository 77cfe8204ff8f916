import mailbox
import ssl
from datetime import UTC, datetime
from decimal import Decimal
from email import message_from_bytes, policy

import pytest
import trustme
from aiosmtpd.smtp import AuthResult

from emberlog import EmberlogError
from emberlog_orders.mail.carriers import PASSWORD_VARIABLE, RefusedError, Smtp
from emberlog_orders.mail.mailer import compose
from emberlog_orders.mail.replies import fault_of
from emberlog_orders.model import Decision, Finding, Line, Order
from emberlog_orders.settings import MailSettings, Settings, read_settings
from emberlog_orders.view.database import OrderState
from tests.support.processes import ROOT
from tests.support.shop import MailServer, an_order, new_name
from tests.support.waiting import free_port, wait_for

SENDER = "The Shop <shop@example.com>"


def letter(id="A-1", email="ann@example.com", sku="MUG", decision=None):
    order = Order(id, None, datetime.now(UTC), email=email, lines=[Line(sku, 2, Decimal("2.5500"))])
    return compose(OrderState(order, False, decision or Decision("VALIDATED"), 0, None), SENDER)


@pytest.fixture
def decided(bench, api, monkeypatch):
    monkeypatch.setattr("emberlog_orders.mail.mailer.GROUP", new_name())  # an earlier test's members linger
    monkeypatch.setattr("emberlog_orders.mail.mailer._FIRST_RETRY_SECONDS", 0.05)

    def decided(status="VALIDATED"):
        order = an_order(email=f"{new_name()}@example.com")
        assert api.post("/v1/orders", json=order).status_code == 201
        bench.decide(order["order_id"], status)
        return order["email"], order["order_id"]

    return decided


def test_a_letter_is_the_same_each_time_and_keeps_fraud_findings_back():
    assert letter().as_bytes() == letter().as_bytes()
    assert letter()["Message-ID"] != letter("A-2")["Message-ID"]
    assert letter().get_content() == "Your order A-1 is confirmed.\n\n  2 x MUG at 2.55\n\nTotal: 5.10\n"
    refusal = letter(decision=Decision("FAILED", (Finding("fraud", "session_limit", "the limit is 2000"),)))
    assert refusal["Subject"] == "Your order A-1 could not be accepted"
    assert "limit" not in refusal.get_content()


@pytest.mark.parametrize("text", ["1\r\nBcc: e@example.com", "=?utf-8?q?1=0ABcc:_e?=", "1\u2028X: y", "<b>1</b>\n."])
def test_customers_text_adds_no_header_or_markup(text):
    message = message_from_bytes(letter(text, sku=text).as_bytes(), policy=policy.default)
    assert message.keys() == letter().keys()
    assert (message["Subject"], message.get_content_type()) == ("Your order is confirmed", "text/plain")
    assert len(message.get_content().splitlines()) == 5
    with pytest.raises(ValueError, match="address"):
        letter(email=f"{text}@example.com")


def test_a_foreign_domain_is_sent_in_ascii():
    assert letter(email="ann@straße.example")["To"] == "ann@xn--strae-oqa.example"


def test_each_decided_order_gets_one_message_whatever_the_server_answers(bench, decided, tmp_path):
    (plain, _), (put_off, _), (refused, _) = decided(), decided("FAILED"), decided()
    erred, erred_id = decided("ERROR")
    port, answers = free_port(), {put_off: ["451 Greylisted"], refused: ["550 No such user"]}
    with bench.mailer(tmp_path / "first", host="127.0.0.1", port=port) as mailer:
        wait_for(lambda: f"the mail server at 127.0.0.1:{port}" in (mailer.problem or ""))
        with MailServer(port, answers) as server:
            wait_for(lambda: server.to(put_off))
            assert not server.to(erred)
            bench.decide(erred_id)
            wait_for(lambda: server.to(erred))
    assert [server.tries.count(address) for address in (plain, put_off, refused, erred)] == [1, 2, 1, 1]
    assert server.received[0][0] == [plain]


def test_a_message_that_is_always_put_off_is_given_up(bench, decided, tmp_path):
    address, id = decided()
    with (
        MailServer(answers={address: ["452 Full"]}) as server,
        bench.mailer(tmp_path, host="127.0.0.1", port=server.port, give_up_hours=0),
    ):
        wait_for(lambda: address in server.tries)
    assert server.tries == [address]
    outcomes = bench.cli.json_lines("consume", "order-emails", "--exit")
    assert [each["value"] for each in outcomes if each["key"] == id] == ["\x01EXPIRED"]


def test_a_message_is_never_given_up_for_a_fault_of_ours(bench, decided, tmp_path, caplog):
    address, id = decided()
    answers = {
        address: ["553 Sender address rejected", "554 Client host rejected"],
        "DATA": ["550 5.4.5 sending limit"],
    }
    with (
        MailServer(answers=answers) as server,
        bench.mailer(tmp_path, host="127.0.0.1", port=server.port, give_up_hours=0),
    ):
        wait_for(lambda: server.to(address))
    assert server.answers == {address: [], "DATA": []}
    assert f"the message for the order {id!r} waits" in caplog.text


@pytest.mark.parametrize(
    ("command", "reply", "fault"),
    [
        ("RCPT", "553 5.7.1 <shop@example.com>: Sender address rejected: not owned by user shop", "OURS"),
        ("RCPT", "554 5.7.1 <unknown[192.0.2.1]>: Client host rejected: Access denied", "OURS"),
        ("RCPT", "450 4.7.1 Client host rejected: cannot find your hostname", "OURS"),
        ("RCPT", "504 5.5.2 <shop>: Helo command rejected: need fully-qualified hostname", "OURS"),
        ("DATA", "550 5.4.5 Daily user sending limit exceeded.", "OURS"),
        ("DATA", "554 Message rejected: Email address is not verified.", "OURS"),
        ("DATA", "550 5.7.26 This mail has been blocked.", "OURS"),
        ("RCPT", "550 5.1.1 <a@b.c>: Recipient address rejected: User unknown in relay recipient table", "MESSAGE"),
        ("RCPT", "550 <client@relay.example> is not known here", "MESSAGE"),
        ("RCPT", "552 5.2.2 Over quota", "MESSAGE"),
        ("DATA", "552 5.3.4 Message size exceeds fixed limit", "MESSAGE"),
        ("DATA", "554 5.7.1 Virus found", "MESSAGE"),
        ("RCPT", "452 4.2.2 Mailbox full", "UNCLEAR"),
        ("RCPT", "550 5.7.1 Access denied", "UNCLEAR"),
        ("DATA", "554 Transaction failed", "UNCLEAR"),
    ],
)
def test_whose_fault_a_refusal_is(command, reply, fault):
    assert fault_of(command, int(reply[:3]), reply[4:].encode()).name == fault


def test_the_answer_to_a_message_is_waited_for_as_long_as_rfc_5321_asks():
    with MailServer() as server:
        carrier = Smtp(MailSettings(port=server.port), "127.0.0.1")
        carrier.send("name", letter())
        assert carrier._connection.sock.gettimeout() >= 600
        carrier.hang_up()


def test_two_mailers_with_new_disks_share_what_is_still_owed(bench, decided, tmp_path):
    with bench.mailer(tmp_path / "a") as first, bench.mailer(tmp_path / "b") as second:
        wait_for(lambda: len(first.shards) == len(second.shards) == 4)
        addresses = [decided()[0] for _ in range(6)]

        def delivered():
            return [each["To"] for name in "ab" for each in mailbox.Maildir(tmp_path / name / "shop" / "Maildir")]

        wait_for(lambda: set(addresses) <= set(delivered()))
    assert sorted(delivered()) == sorted(addresses)


@pytest.mark.parametrize("security", ["starttls", "tls"])
def test_tls_and_login(security, tmp_path, monkeypatch):
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(ca_file := str(tmp_path / "ca.pem"))
    options = {
        "tls_context" if security == "starttls" else "ssl_context": context,
        "auth_require_tls": security == "starttls",
        "authenticator": lambda *given: AuthResult(success=given[-1] == (b"shop", b"right"), handled=False),
    }

    def send(password, **settings):
        monkeypatch.setenv(PASSWORD_VARIABLE, password)
        carrier = Smtp(MailSettings(port=server.port, security=security, username="shop", **settings), "127.0.0.1")
        carrier.send("name", letter())
        carrier.hang_up()

    with MailServer(**options) as server:
        with pytest.raises(EmberlogError, match="CERTIFICATE_VERIFY_FAILED"):
            send("right")
        with pytest.raises(EmberlogError, match="535"):
            send("wrong", ca_file=ca_file)
        send("right", ca_file=ca_file)
    assert len(server.received) == 1


@pytest.mark.parametrize(
    ("answer", "options", "email", "is_final"),
    [
        ("554 5.7.1 Relay access denied", {}, "ann@example.com", False),
        ("250 OK", {"data_size_limit": 10}, "ann@example.com", True),
        ("250 OK", {"enable_SMTPUTF8": False}, "änn@example.com", True),
    ],
)
def test_refusals_that_must_not_hold_up_other_messages(answer, options, email, is_final):
    with MailServer(answers={email: [answer]}, **options) as server:
        carrier = Smtp(MailSettings(port=server.port), "127.0.0.1")
        with pytest.raises(RefusedError) as refusal:
            carrier.send("name", letter(email=email))
        carrier.hang_up()
    assert refusal.value.is_final == is_final


def test_a_password_is_never_sent_in_the_clear(monkeypatch):
    monkeypatch.setenv(PASSWORD_VARIABLE, "secret")
    with MailServer() as server, pytest.raises(EmberlogError, match="STARTTLS"):
        Smtp(MailSettings(port=server.port, username="shop"), "127.0.0.1").send("name", letter())


@pytest.mark.parametrize(
    ("text", "named"),
    [('sender = "nobody"', "sender"), ('username = "a"\nsecurity = "none"', "login"), ('password = "a"', "password")],
)
def test_wrong_settings_are_named(text, named, tmp_path):
    (path := tmp_path / "shop.toml").write_text(f"[mail]\n{text}")
    with pytest.raises(EmberlogError, match=f"shop.toml: .*{named}"):
        read_settings(path)
    assert read_settings(ROOT / "conf" / "orders.toml") == Settings()
