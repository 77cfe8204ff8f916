"""A backup of a locked broker."""

from emberlog_common.kafka.protocol.errors import ErrorCode
from tests.support.clients import properties, write_properties
from tests.support.commands import Commands
from tests.support.requests import create, describe, start_broker
from tests.support.secured import SecuredBroker


def test_a_restore_keeps_the_acls_and_says_what_it_lacks(tmp_path, monkeypatch, caplog):
    lenient = {"allow.everyone.if.no.acl.found": "true"}
    with SecuredBroker(tmp_path, lenient) as secured, secured.wire("admin") as admin:
        create(admin, "salaries")
        secured.add_user("ann")
        secured.deny("ann", "All", topic="sal", prefixed=True, host="127.0.0.1")
        secured.allow("*", "Read", group="g")
        file = write_properties(tmp_path / "admin", properties(secured, "admin"))
        monkeypatch.setenv("EMBERLOG_CLIENT_CONFIG", str(file))
        cli = Commands(secured.address)
        said = cli.run("backup", tmp_path / "backup", "--checkpoints", tmp_path / "tls")
    assert "2 ACLs" in said
    assert "no passwords, so a restore needs new ones for: admin, ann" in said

    outcome = cli.attempt("restore", tmp_path / "backup", "--data-dir", tmp_path / "restored")
    assert (outcome.code, "every client may" in caplog.text) == (0, False)
    assert "had SASL_SSL and ACLs. A broker on this directory is open to every client unless" in outcome.error
    assert outcome.error.endswith("--offline`: admin, ann\n")
    with start_broker(tmp_path / "restored", {}):
        assert "every client may do everything" in caplog.text
    with SecuredBroker(tmp_path, lenient | {"log.dirs": tmp_path / "restored"}) as restored:
        assert restored.broker.gate.access.acls == secured.broker.gate.access.acls
        with restored.wire("ann", "SSL") as ann:
            assert describe(ann, "salaries").error_code == ErrorCode.topic_authorization_failed
