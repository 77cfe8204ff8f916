import pickle
import ssl

import pytest
import trustme
from cryptography import x509
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.serialization import pkcs12

import emberlog
from emberlog_common.kafka.client.security import Login, parse_jaas
from emberlog_common.kafka.connection import VARIABLE, Connection, Credentials, client_file, using_client_file
from tests.support.clients import write_properties

SECRET = "hunter2"
LOGIN = {"security.protocol": "SASL_SSL", "sasl.mechanism": "PLAIN", "sasl.username": "a", "sasl.password": SECRET}


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder, authority = tmp_path_factory.mktemp("stores"), trustme.CA()
    issued = authority.issue_cert("client")
    key = serialization.load_pem_private_key(issued.private_key_pem.bytes(), None)
    own, root = (x509.load_pem_x509_certificate(pem.bytes()) for pem in (issued.cert_chain_pems[0], authority.cert_pem))
    locked = serialization.BestAvailableEncryption(SECRET.encode())
    contents = {
        "ca.pem": authority.cert_pem.bytes(),
        "cert.pem": issued.cert_chain_pems[0].bytes(),
        "key.pem": issued.private_key_pem.bytes(),
        "both.pem": issued.private_key_and_cert_chain_pem.bytes(),
        "locked.pem": key.private_bytes(serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, locked),
        "old.pem": key.private_bytes(
            serialization.Encoding.PEM, serialization.PrivateFormat.TraditionalOpenSSL, locked
        ),
        "other.pem": authority.private_key_pem.bytes(),
        "key.p12": pkcs12.serialize_key_and_certificates(b"client", key, own, None, locked),
        "trust.p12": pkcs12.serialize_java_truststore([pkcs12.PKCS12Certificate(root, b"root")], locked),
        "store.jks": b"\xfe\xed\xfe\xed\0\0\0\2",
    }
    for name, content in contents.items():
        (folder / name).write_bytes(content)
    return folder


def read(files, topic, settings):
    return client_file(write_properties(files / topic, {"security.protocol": "SSL"} | settings)).credentials


def test_every_spelling_of_the_stores_gives_the_same(files, topic):
    def one_line(name):
        return " ".join((files / name).read_text().split())

    ca, cert = {"ssl.ca.location": "ca.pem"}, {"ssl.certificate.location": "cert.pem"}
    spellings = [
        {**ca, **cert, "ssl.key.location": "key.pem"},
        {**ca, **cert, "ssl.key.location": "locked.pem", "ssl.key.password": SECRET},
        {**ca, **cert, "ssl.key.location": "old.pem", "ssl.key.password": SECRET},
        {"ssl.truststore.location": "ca.pem", "ssl.keystore.location": "both.pem", "ssl.keystore.type": "PEM"},
        {"ssl.truststore.location": "trust.p12", "ssl.truststore.password": SECRET}
        | {"ssl.keystore.location": "key.p12", "ssl.keystore.password": SECRET},
        {"ssl.truststore.certificates": one_line("ca.pem"), "ssl.keystore.key": one_line("key.pem")}
        | {"ssl.keystore.certificate.chain": one_line("cert.pem")},
        {f"ssl.{new}.pem": (files / f"{old}.pem").read_text() for new, old in (("ca", "ca"), ("key", "key"))}
        | {"ssl.certificate.pem": one_line("cert.pem")},
    ]
    (tls,) = {read(files, f"{topic}-{number}", each).broker.tls for number, each in enumerate(spellings)}
    assert (tls.trusted, tls.identity.chain) == ((files / "ca.pem").read_text(), (files / "cert.pem").read_text())
    assert (tls.context().verify_mode, tls.context().check_hostname) == (ssl.CERT_REQUIRED, True)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"security.protocol": "TLS"}, "must be PLAINTEXT or SSL"),
        ({**LOGIN, "security.protocol": ""}, "is set, but security.protocol is not"),
        ({**LOGIN, "sasl.mechanism": "GSSAPI"}, "must be PLAIN or .* not GSSAPI"),
        ({**LOGIN, "sasl.username": ""}, "needs a user and a password"),
        ({**LOGIN, "sasl.jaas.config": SECRET}, "not both"),
        ({**LOGIN, "sasl.username": "", "sasl.password": "", "sasl.jaas.config": f'x "{SECRET}'}, "must look like"),
        ({"sasl.pasword": SECRET}, "the nearest is sasl.password"),
        ({"basic.auth.user.info": SECRET}, "USER:PASSWORD"),
        ({"enable.ssl.certificate.verification": "false"}, "can't be turned off"),
        ({"ssl.ca.location": "missing.pem"}, "can't read .*missing.pem: No such file"),
        ({"ssl.ca.location": "key.pem"}, "holds no certificate"),
        ({"ssl.truststore.location": "store.jks"}, "is a JKS store.*keytool"),
        ({"ssl.keystore.location": "key.p12", "ssl.keystore.password": SECRET * 2}, "password is missing or wrong"),
        ({"ssl.keystore.location": "cert.pem"}, "holds no private key"),
        ({"ssl.key.location": "key.pem"}, "needs its certificate"),
        ({"ssl.key.location": "locked.pem", "ssl.certificate.location": "cert.pem"}, "ssl.key.password is missing"),
        ({"ssl.key.location": "other.pem", "ssl.certificate.location": "cert.pem"}, "mismatch"),
        ({"ssl.keystore.location": f"-----BEGIN {SECRET}"}, "path, not its content"),
    ],
)
def test_a_wrong_setting_is_named_without_the_secret(files, topic, settings, message):
    with pytest.raises(emberlog.EmberlogError, match=message) as refusal:
        read(files, topic, settings)
    assert SECRET not in str(refusal.value)
    assert str(refusal.value).isprintable()


def test_jaas_takes_quotes_and_escapes():
    text = """org.apache.kafka.common.security.scram.ScramLoginModule required
        username='a b' password="q\\"; x=\\\\" debug=true;"""
    assert parse_jaas(text) == {"username": "a b", "password": 'q"; x=\\', "debug": "true"}


def test_the_registry_shares_the_brokers_trust_unless_it_has_its_own(files, topic):
    shared = read(files, topic, LOGIN | {"ssl.ca.location": "ca.pem", "basic.auth.credentials.source": "SASL_INHERIT"})
    assert (shared.registry.tls, shared.registry.user_info) == (shared.broker.tls, f"a:{SECRET}")
    own = read(files, topic + "2", {"schema.registry.ssl.truststore.location": "ca.pem"})
    assert (own.broker.tls.trusted, own.registry.tls.trusted) == (None, shared.broker.tls.trusted)


def test_settings_travel_with_their_credentials_and_print_without(tmp_path, monkeypatch):
    monkeypatch.setenv(
        VARIABLE, str(write_properties(tmp_path / "client", LOGIN | {"basic.auth.user.info": f"a:{SECRET}"}))
    )
    settings = Connection("broker:1")
    assert SECRET not in f"{settings!r} {settings.credentials!r}"
    with using_client_file(None):
        assert pickle.loads(pickle.dumps(settings)).credentials.broker.login == Login("PLAIN", "a", SECRET)
        assert Connection("broker:1").credentials.broker.login is None
    assert len({settings, Connection("broker:1"), Connection("broker:1", credentials=Credentials())}) == 2


def test_the_files_addresses_come_last(tmp_path, monkeypatch):
    addresses = {"bootstrap.servers": "file:1", "schema.registry.url": "http://file:2", "acks": "all"}
    monkeypatch.setenv(VARIABLE, str(write_properties(tmp_path / "client", addresses)))
    monkeypatch.setenv("EMBERLOG_REGISTRY_URL", "http://variable:2")
    app, config = emberlog.App("a"), emberlog.client_config()
    assert (app.bootstrap_servers, app.registry_url) == ("file:1", "http://variable:2")
    assert (config.kafka, config.registry) == ({"bootstrap.servers": "file:1"}, {"url": "http://variable:2"})
