"""From 3.13, Python's default refuses the authority that a plain `openssl req -x509` makes."""

import ssl
from email import message_from_string, policy

import pytest

from emberlog import EmberlogError, SearchIndex
from emberlog_common.http.serving import Serving
from emberlog_common.kafka.client.cluster import check_access
from emberlog_common.kafka.connection import Connection, Credentials
from emberlog_orders.mail.carriers import Smtp
from emberlog_orders.settings import MailSettings
from emberlog_registry.client import RegistryClient
from emberlog_registry.server import RegistryThread
from tests.support.kafka import plain_authority
from tests.support.requests import start_broker
from tests.support.shop import MailServer

pytestmark = pytest.mark.slow


@pytest.fixture
def keystore(tmp_path, monkeypatch):
    """A server's key and certificate, of the authority `ca.pem`."""
    default = ssl.create_default_context

    def as_in_3_13(*arguments, **options):
        context = default(*arguments, **options)
        context.verify_flags |= ssl.VERIFY_X509_STRICT
        return context

    monkeypatch.setattr(ssl, "create_default_context", as_in_3_13)
    plain_authority(tmp_path)
    (keystore := tmp_path / "both.pem").write_text(
        "".join((tmp_path / f"server.{end}").read_text() for end in ("key", "pem"))
    )
    return keystore


def test_a_broker_a_registry_and_a_search_server_are_trusted(keystore, tmp_path):
    trust = Credentials.from_properties({"security.protocol": "SSL", "ssl.ca.location": str(tmp_path / "ca.pem")})
    with start_broker(
        tmp_path / "data", {"listeners": "SSL://127.0.0.1:0", "ssl.keystore.location": keystore}
    ) as broker:
        check_access(connection := Connection(broker.address, credentials=trust))
        with RegistryThread(connection, serving=Serving(tls_cert=keystore)) as registry:
            assert RegistryClient(Connection(broker.address, registry.url, trust)).subjects() == []
            # The registry stands in for a search server: any answer shows that the handshake passed.
            with pytest.raises(EmberlogError, match=r"answers 40\d|was not made by Emberlog|can't be created"):
                SearchIndex(f"{registry.url}/orders", ca_file=tmp_path / "ca.pem")


def test_a_mail_server_is_trusted(keystore, tmp_path):
    (context := ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)).load_cert_chain(keystore)
    with MailServer(ssl_context=context) as server:
        carrier = Smtp(MailSettings(port=server.port, security="tls", ca_file=str(tmp_path / "ca.pem")), "127.0.0.1")
        carrier.send("name", message_from_string("From: a@example.org\nTo: b@example.org\n\nHello", policy=policy.SMTP))
        carrier.hang_up()
    assert len(server.received) == 1
