"""State that moves to another shape, and that a person reads, on Spark."""

import shutil

import pytest

from emberlog import EmberlogError
from emberlog_common.kafka.connection import Connection
from emberlog_connectors.spark_internals.checkpoint_files import CheckpointFiles
from emberlog_pipelines.runtime import reshaping
from emberlog_pipelines.runtime.ownership import Ownership
from emberlog_pipelines.runtime.spark.checkpoint import AppCheckpoint
from emberlog_pipelines.runtime.spark.moving import copy_state
from tests.support.commands import Commands
from tests.support.site import kinds

ACCOUNTS = "abcd"  # they fill two buckets, and three


class Killed(BaseException):
    pass


def dying_after(method):
    def run_then_die(*arguments):
        method(*arguments)
        raise Killed

    return run_then_die


def start(site, buckets):
    """Leaves each account with 4 spent of its limit of 6 or 10, and 8 of credit. The input is then gone."""
    Limit, _, Credit = kinds(site.name)
    app, commands = site.app(Limit(), Credit(), buckets=buckets), Commands(site.address)
    site.send(("-", "a", 6), ("-", "d", 6), to="-limits")
    site.send(*((account, account, 12) for account in ACCOUNTS), to="-credit")
    site.send(*((f"1{account}", account, 4) for account in ACCOUNTS))
    app.run(once=True)
    for suffix, count in (("", 4), ("-credit", 4)):
        commands.run("topic", "trim", site.name + suffix, "--before", count)
    return Limit, Credit


def state(site, *arguments):
    return Commands(site.address).run("state", site.name, *arguments, "--checkpoint", site.checkpoint)


@pytest.mark.slow
def test_state_moves_to_more_buckets_with_no_history_and_can_be_read(site, tmp_path, capsys):
    Limit, Credit = start(site, buckets=1)
    stale = shutil.copytree(site.checkpoint, tmp_path / "stale")
    site.send(("a", "a", 12), to="-credit")
    site.send(("1a", "a", 4), *((f"2{account}", account, 5) for account in ACCOUNTS), ("3b", "b", 4))
    site.app(Limit(), Credit(), buckets=3).run(once=True)

    assert "moving the state from 1 bucket in 1 operator to 3 buckets in 2 operators" in capsys.readouterr().err
    later = [("2a", "limit"), ("2b",), ("2c",), ("2d", "limit"), ("3b", "limit", "no_credit")]
    assert site.statuses() == [(f"1{account}",) for account in ACCOUNTS] + later
    assert len(list(site.checkpoint.glob("validation*"))) == 1
    assert state(site, "limit", "b").split() == ["{", '"total":', '"13"', "}"]
    assert '"total": "8"' in state(site, "credit", "a"), "the repeated top-up must not count"
    assert state(site, "limit", "nobody") == "null\n"
    with pytest.raises(EmberlogError, match=r"or moved its state, since .*stale was written"):
        site.app(Limit(), Credit(), checkpoint=stale, buckets=None).run(once=True)


@pytest.mark.slow
def test_a_move_survives_a_kill_after_each_step_and_a_change_of_mind(site, monkeypatch):
    Limit, Credit = start(site, buckets=2)
    site.send(*((f"2{account}", account, 2) for account in ACCOUNTS))
    site.app(Limit(), Credit(), buckets=2).run(once=True)
    # That batch was published, and Spark has forgotten.
    (site.checkpoint / "validation/commits/1").unlink()
    site.send(*((f"3{account}", account, 3) for account in ACCOUNTS), ("4b", "b", 4), ("2b", "b", 2))

    written = AppCheckpoint.write
    intent = lambda self, manifest: (dying_after(written) if manifest.moving_from else written)(self, manifest)  # noqa: E731
    steps = [
        (AppCheckpoint, "write", intent, 3),
        (Ownership, "retire", dying_after(Ownership.retire), 3),
        (AppCheckpoint, "folder_for", dying_after(AppCheckpoint.folder_for), 2),
        (reshaping, "copy_state", dying_after(reshaping.copy_state), 3),
        (CheckpointFiles, "delete", dying_after(CheckpointFiles.delete), 3),
    ]
    for owner, name, replacement, buckets in steps:
        with monkeypatch.context() as patch, pytest.raises(Killed):  # noqa: PT012
            patch.setattr(owner, name, replacement)
            site.app(Limit(), Credit(), buckets=buckets).run(once=True)
        assert '"total": "4"' in state(site, "limit", "b")
    site.app(Limit(), Credit(), buckets=1).run(once=True)

    last = [("3a", "limit"), ("3b",), ("3c",), ("3d", "limit"), ("4b", "limit", "no_credit")]
    assert site.statuses() == [(f"{turn}{account}",) for turn in "12" for account in ACCOUNTS] + last
    assert len(list(site.checkpoint.glob("validation*"))) == 1


@pytest.mark.slow
def test_a_driver_that_is_replaced_during_a_move_leaves_the_old_state_alone(site, monkeypatch):
    Limit, Credit = start(site, buckets=1)
    other = Ownership(site.name, Connection(site.address))

    def copy_and_be_replaced(*arguments):
        copy_state(*arguments)
        other.claim(other.owner(), None)

    monkeypatch.setattr(reshaping, "copy_state", copy_and_be_replaced)
    with pytest.raises(EmberlogError, match="this one is fenced"):
        site.app(Limit(), Credit(), buckets=2).run(once=True)
    assert (site.checkpoint / "validation/commits/0").exists()
