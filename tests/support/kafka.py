"""Apache Kafka as a company runs it: with TLS, logins, ACLs and tiered storage.

EMBERLOG_TEST_KAFKA=newest or oldest puts that version in place of Emberlog's broker, in the `broker` fixture.
"""

import os
import socket
import subprocess
from contextlib import suppress
from pathlib import Path

from benchmarks.peers.kafka import SMALL_JVM, Kafka, jars
from emberlog_common.kafka.client.cluster import Cluster
from emberlog_common.kafka.connection import Connection
from emberlog_common.kafka.protocol.codec import kafka_api
from tests.support.commands import Commands
from tests.support.waiting import free_port, wait_for

CHOSEN = os.environ.get("EMBERLOG_TEST_KAFKA")
IS_OLDEST = CHOSEN == "oldest"

_SETTINGS = {
    "group.initial.rebalance.delay.ms": 0,
    "offsets.topic.num.partitions": 1,
    "transaction.state.log.num.partitions": 1,
    "listener.security.protocol.map": "PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,SASL_SSL:SASL_SSL",
    "sasl.enabled.mechanisms": "SCRAM-SHA-512",
    "listener.name.sasl_ssl.scram-sha-512.sasl.jaas.config": (
        "org.apache.kafka.common.security.scram.ScramLoginModule required;"
    ),
    "log.cleaner.backoff.ms": 200,
    "quota.window.num": 2,
    "ssl.keystore.type": "PKCS12",
    "ssl.keystore.password": "secret",
    "super.users": "User:ANONYMOUS",
    "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
}


def plain_authority(folder):
    """Makes `ca.pem` and `server.pem` with the commands that most guides give. The authority has no key usage."""
    (folder / "names.cnf").write_text("subjectAltName=IP:127.0.0.1")
    new_key = "-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes"
    for arguments in (
        f"req -x509 {new_key} -subj /CN=authority -keyout ca.key -out ca.pem",
        f"req {new_key} -subj /CN=server -keyout server.key -out server.csr",
        "x509 -req -in server.csr -CA ca.pem -CAkey ca.key -CAcreateserial -extfile names.cnf -out server.pem",
        "pkcs12 -export -in server.pem -inkey server.key -passout pass:secret -out server.p12",
    ):
        subprocess.run(["openssl", *arguments.split()], cwd=folder, check=True, capture_output=True)


class SecuredKafka(Kafka):
    """At `address` anyone may do anything. At `secured_address`, over SASL_SSL, a user has only the rights given."""

    def __init__(self, directory, settings):
        super().__init__(directory, _SETTINGS | settings, SMALL_JVM)
        plain_authority(directory)
        self.secured_address, self.commands = f"127.0.0.1:{free_port()}", Commands(self.address)
        self._settings["listeners"] += f",SASL_SSL://{self.secured_address}"
        self._settings["ssl.keystore.location"] = directory / "server.p12"

    def add_user(self, user):
        """Returns the settings of that user's client file."""
        password = f"secret-of-{user}"
        self.commands.run("user", "create", user, stdin=password)
        return {
            "bootstrap.servers": self.secured_address,
            "security.protocol": "SASL_SSL",
            "sasl.mechanism": "SCRAM-SHA-512",
            "sasl.username": user,
            "sasl.password": password,
            "ssl.ca.location": self._directory / "ca.pem",
        }

    def limit(self, client_id, **quotas):
        entry = {
            "entity": [{"entity_type": "client-id", "entity_name": client_id}],
            "ops": [{"key": name, "value": value, "remove": False} for name, value in quotas.items()],
        }
        with Cluster(Connection(self.address)) as cluster:
            (answer,) = cluster.any_broker().call(kafka_api("alter_client_quotas"), 1, {"entries": [entry]}).entries
        assert not answer.error_code, answer.error_message


class NewestKafka(SecuredKafka):
    """The file `slow_reads` says how many of the next reads from its tiered storage take 700 ms."""

    def __init__(self, directory, settings):
        super().__init__(directory, settings)
        classes, source = directory / "classes", Path(__file__).with_name("SlowStorage.java")
        subprocess.run(["javac", "-cp", ":".join(map(str, jars())), "-d", classes, source], check=True)
        self.slow_reads = directory / "slow-reads"
        self.slow_reads.write_text("0")
        self._settings |= {
            "remote.log.storage.system.enable": "true",
            "remote.log.storage.manager.class.name": "SlowStorage",
            "remote.log.storage.manager.class.path": classes,
            "rsm.config.slow.reads": self.slow_reads,
            "remote.log.metadata.manager.listener.name": "PLAINTEXT",
            "rlmm.config.remote.log.metadata.topic.replication.factor": 1,
            "rlmm.config.remote.log.metadata.topic.min.isr": 1,
            "rlmm.config.remote.log.metadata.topic.num.partitions": 1,
            "remote.log.manager.task.interval.ms": 500,
            "log.initial.task.delay.ms": 0,
            "log.retention.check.interval.ms": 500,
        }


class OldestKafka(SecuredKafka):
    def __init__(self, directory, settings):
        super().__init__(directory, settings)
        self._zookeeper_port = free_port()
        for name in ("process.roles", "controller.quorum.voters", "controller.listener.names"):
            del self._settings[name]
        self._settings |= {
            "listeners": f"PLAINTEXT://{self.address},SASL_SSL://{self.secured_address}",
            "zookeeper.connect": f"127.0.0.1:{self._zookeeper_port}",
            "authorizer.class.name": "kafka.security.authorizer.AclAuthorizer",
        }

    def prepare(self):
        zookeeper = {"clientPortAddress": "127.0.0.1", "clientPort": self._zookeeper_port}
        zookeeper |= {"dataDir": self._directory / "zookeeper", "admin.enableServer": "false"}
        command = self._command("org.apache.zookeeper.server.ZooKeeperServerMain", zookeeper)
        self._zookeeper = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        wait_for(self._zookeeper_listens)
        return self._command("kafka.Kafka", self._settings)

    def wait_until_serving(self):
        super().wait_until_serving()
        with Cluster(Connection(self.address), known_to_exist=True) as cluster:
            cluster.retrying(cluster.controller)  # this version binds its port before it has a controller

    def kill(self):
        super().kill()
        self._zookeeper.kill()
        self._zookeeper.wait()

    def _zookeeper_listens(self):
        with suppress(OSError), socket.create_connection(("127.0.0.1", self._zookeeper_port)):
            return True

    def _command(self, main, settings):
        file = self._directory / f"{main}.properties"
        file.write_text("".join(f"{name}={value}\n" for name, value in settings.items()))
        return ["java", *SMALL_JVM, "-cp", ":".join(map(str, jars("oldest-kafka"))), main, file]


def chosen_kafka(directory, settings=None):
    return (OldestKafka if IS_OLDEST else NewestKafka)(directory, settings or {})
