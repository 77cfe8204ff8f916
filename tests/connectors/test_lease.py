"""The lease on a checkpoint that has no file locks. tests/end_to_end/test_s3_checkpoints.py has one on S3."""

import pytest

from emberlog_common.errors import EmberlogError, FinalError, StateError
from emberlog_connectors.spark import lease
from emberlog_connectors.spark.lease import Lease


class Files(dict):
    read, write, delete = dict.get, dict.__setitem__, dict.pop


def test_a_live_holder_keeps_others_out_and_a_dead_one_does_not(monkeypatch):
    monkeypatch.setattr(lease, "RENEWAL_SECONDS", 0.1)
    files, said = Files(), []
    with Lease(files, "there").held(said.append):
        left_by_a_crash = Files(files)
        with pytest.raises(StateError, match="another connector is running"), Lease(files, "there").held(print):
            pass
    assert (files, said) == ({}, [])
    with Lease(left_by_a_crash, "there").held(said.append) as held:
        held.check()
    assert "was not released" in said[0]


def test_a_holder_that_was_replaced_stops_and_leaves_the_new_lease_alone():
    files, newer = Files(), b'{"holder": "other", "renewals": 1, "version": 1}'
    with Lease(files, "there").held(print) as held:
        files["lease.json"] = newer
        with pytest.raises(StateError, match="has taken over"):
            held.check()
    assert files == {"lease.json": newer}


def test_an_outage_of_the_store_is_worth_another_try():
    def fail(_):
        raise StateError("no answer")

    files = Files()
    with Lease(files, "there").held(print) as held:
        files.read = fail
        with pytest.raises(EmberlogError, match="no answer") as failure:
            held.check()
    assert not isinstance(failure.value, FinalError)


@pytest.mark.parametrize(
    ("stored", "refusal"), [(b"{", "is damaged"), (b'{"holder": "", "renewals": 1, "version": 2}', "has format 2")]
)
def test_a_lease_that_cannot_be_read_is_refused(stored, refusal):
    with pytest.raises(StateError, match=refusal), Lease(Files({"lease.json": stored}), "there").held(print):
        pass
