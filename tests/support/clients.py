"""Client configuration files for a secured broker, and a registry on HTTPS that keeps its schemas there."""

import shlex
from contextlib import contextmanager

import trustme

from emberlog_common.http.credentials import new_hashes, write_users
from emberlog_common.http.serving import Serving
from emberlog_common.kafka.connection import Connection, Credentials
from emberlog_registry.server import RegistryThread
from tests.manual.pages import commands_in
from tests.support.commands import Commands

REGISTRY_PASSWORD = "registry-s3cr3t-7f1c"


def properties(secured, user):
    return {
        "security.protocol": "SASL_SSL",
        "sasl.mechanism": "SCRAM-SHA-512",
        "sasl.username": user,
        "sasl.password": secured.password(user),
        "ssl.ca.location": str(secured.ca_file),
    }


def write_properties(path, settings):
    escaped = {name: str(value).replace("\\", "\\\\").replace("\n", "\\n") for name, value in settings.items()}
    path.write_text("".join(f"{name}={value}\n" for name, value in escaped.items()))
    return path


def reaching(address, settings):
    return Connection(
        address, credentials=Credentials.from_properties({name: str(value) for name, value in settings.items()})
    )


@contextmanager
def secured_registry(secured, user, folder):
    """Its `settings` let a client in."""
    authority = trustme.CA()
    authority.cert_pem.write_to_path(folder / "registry-ca.pem")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(folder / "registry.pem")
    write_users(folder / "users.json", {"app": new_hashes(REGISTRY_PASSWORD)})
    serving = Serving(tls_cert=folder / "registry.pem", credentials=folder / "users.json")
    with RegistryThread(reaching(secured.address, properties(secured, user)), serving=serving) as registry:
        registry.settings = {
            "basic.auth.user.info": f"app:{REGISTRY_PASSWORD}",
            "schema.registry.ssl.ca.location": str(folder / "registry-ca.pem"),
        }
        yield registry


def documented_rights(user):
    return commands_in("security", f"acl allow {user}")


def grant_as_documented(secured, user, folder):
    """Runs the page's own commands."""
    admin = write_properties(folder / "admin.properties", properties(secured, "admin"))
    for line in documented_rights(user):
        Commands(secured.address).run("--client-config", admin, *shlex.split(line))
