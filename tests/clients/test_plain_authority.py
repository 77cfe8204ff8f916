"""From 3.13, Python's default refuses the authority that a plain `openssl req -x509` makes."""

import ssl

import pytest

from emberlog_common.http.serving import Serving
from emberlog_common.kafka.client.cluster import check_access
from emberlog_common.kafka.connection import Connection, Credentials
from emberlog_registry.client import RegistryClient
from emberlog_registry.server import RegistryThread
from tests.support.kafka import plain_authority
from tests.support.requests import start_broker

pytestmark = pytest.mark.slow


def test_a_broker_and_a_registry_are_trusted(tmp_path, monkeypatch):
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
    trust = Credentials.from_properties({"security.protocol": "SSL", "ssl.ca.location": str(tmp_path / "ca.pem")})
    with start_broker(
        tmp_path / "data", {"listeners": "SSL://127.0.0.1:0", "ssl.keystore.location": keystore}
    ) as broker:
        check_access(connection := Connection(broker.address, credentials=trust))
        with RegistryThread(connection, serving=Serving(tls_cert=keystore)) as registry:
            assert RegistryClient(Connection(broker.address, registry.url, trust)).subjects() == []
