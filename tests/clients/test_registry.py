from dataclasses import replace

import pytest

import emberlog
from emberlog_common.kafka.client.errors import AccessError
from emberlog_common.kafka.connection import VARIABLE, Connection
from emberlog_registry.client import RegistryClient
from emberlog_registry.server import RegistryThread
from tests.manual.pages import find
from tests.support.clients import REGISTRY_PASSWORD, properties, reaching


@pytest.mark.parametrize(
    ("scheme", "change", "message"),
    [
        ("https", {"basic.auth.user.info": ""}, "wants a login: set basic.auth.user.info"),
        ("https", {"basic.auth.user.info": f"app:{REGISTRY_PASSWORD}x"}, "the user or the password is wrong"),
        ("https", {"schema.registry.ssl.ca.location": ""}, "is not trusted: .* schema.registry.ssl.ca.location"),
        ("http", {"basic.auth.user.info": ""}, "speaks TLS: its URL starts with https://"),
    ],
)
def test_a_refusal_names_its_cause(https_registry, scheme, change, message):
    url = https_registry.url.replace("https", scheme)
    with (
        RegistryClient(
            replace(reaching("", https_registry.settings | change), registry_url=url), patience=3600
        ) as client,
        pytest.raises(AccessError, match=message) as refusal,
    ):
        client.subjects()
    assert REGISTRY_PASSWORD not in str(refusal.value)


def test_https_to_a_plain_registry_is_named(registry):
    with (
        RegistryClient(Connection(registry_url=registry.url.replace("http", "https")), 3600) as client,
        pytest.raises(AccessError, match="not speak"),
    ):
        client.subjects()


def test_a_registry_that_may_not_keep_its_schemas_says_so(secured, user):
    settings = properties(secured, user)
    with pytest.raises(emberlog.EmberlogError, match="needs Create, Read, Write and DescribeConfigs"):
        RegistryThread(reaching(secured.address, settings)).__enter__()
    with pytest.raises(AccessError, match="the password is wrong"):
        RegistryThread(reaching(secured.address, settings | {"sasl.password": "wrong"})).__enter__()


def test_the_pages_file_and_program_work(secured, https_registry, topic, tmp_path, monkeypatch):
    own_authority = "schema.registry.ssl.ca.location"
    text = (
        find("security", "bootstrap.servers=broker").text + f"{own_authority}={https_registry.settings[own_authority]}"
    )
    for example, real in {
        "broker.example:9093": secured.address,
        "https://registry.example:8081": https_registry.url,
        "orders:PASSWORD": f"app:{REGISTRY_PASSWORD}",
        "=orders": "=admin",
        "PASSWORD": secured.password("admin"),
    }.items():
        text = text.replace(example, real)
    (tmp_path / "ca.pem").write_bytes(secured.ca_file.read_bytes())
    (tmp_path / "client.properties").write_text(text)
    monkeypatch.setenv(VARIABLE, str(tmp_path / "client.properties"))
    exec(find("security", "import emberlog").text, made := {})
    with RegistryClient(Connection(registry_url=https_registry.url)) as ours:
        ours.register(topic, '"string"')
    assert topic in made["registry"].get_subjects()
    assert "_schemas" in made["producer"].list_topics(timeout=60).topics

    (tmp_path / "client.properties").write_text(text.replace(REGISTRY_PASSWORD, "wrong"))
    with pytest.raises(emberlog.EmberlogError, match=r"registry at .* refused the login"):
        emberlog.client_config().check()


@pytest.mark.parametrize("login", ["ann:hun/ter2", "ann:12/ter2", "ann:12#ter2", "ann:hun@x?ter2", "ann://ter2"])
@pytest.mark.parametrize("scheme", ["http://", "htp://"])
def test_a_password_that_breaks_its_url_is_not_shown(scheme, login):
    with pytest.raises(emberlog.EmberlogError, match="the registry's URL") as refusal:
        RegistryClient(Connection(registry_url=f"{scheme}{login}@127.0.0.1:1"))
    assert not any(part in str(refusal.value) for part in ("ann", "hun", "ter2"))
