import pytest

from emberlog_common.kafka.connection import Connection
from emberlog_connectors.personal.keys import TOPIC, Keyring
from tests.support.cluster import Cluster
from tests.support.commands import Commands

pytestmark = pytest.mark.slow


def test_forget_succeeds_only_once_no_replica_has_the_key(tmp_path):
    def holders(secret):
        files = {member: list((member.data / f"{TOPIC}-0").iterdir()) for member in cluster}
        return {member for member in cluster if any(secret in path.read_bytes() for path in files[member])}

    with Cluster(tmp_path, settings={"log.cleaner.backoff.ms": 200}) as cluster:
        cli = Commands(cluster.bootstrap_servers)
        (_, ann), (_, bob) = Keyring(Connection(cli.address)).keys_for(["ann", "bob"]).values()
        cluster.wait_until_in_sync()
        away = next(member for member in cluster if member is not cluster.leader(TOPIC))
        away.stop()
        assert "run the command again" in cli.failure("forget", "ann", "--timeout", 3)
        assert away in holders(ann)
        away.start()
        cli.run("forget", "ann")
        assert (holders(ann), holders(bob)) == (set(), set(cluster))
