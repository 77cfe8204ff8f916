"""What can go wrong in a cluster. Each fault is a context manager that does its harm, and mends it on the way out."""

import random
import signal
from contextlib import contextmanager, nullcontext

from tests.support.disks import DAMAGE, flip
from tests.support.waiting import wait_for

_CHANCE = random.Random(16)
_FIRST_RECORD = 61  # a batch's checksum covers it, and readers passed it long ago


@contextmanager
def _down(members, end):
    for member in members:
        end(member)
    yield
    for member in members:
        member.start(wait=False)
    for member in members:
        member.wait_until_ready()


@contextmanager
def _cut(*links):
    for link in links:
        link.cut()
    yield
    for link in links:
        link.mend()


def kill(cluster, victim):
    return _down([victim], lambda member: member.kill())


def kill_two(cluster, victim):
    return _down([member for member in cluster if member is not victim], lambda member: member.kill())


def kill_all(cluster, victim):
    return _down(list(cluster), lambda member: member.kill())


def stop(cluster, victim):
    return _down([victim], lambda member: member.stop())


@contextmanager
def wipe(cluster, victim):
    cluster.wait_until_in_sync()  # or it might hold the only copy
    with kill(cluster, victim):
        victim.wipe()
        yield
    cluster.wait_until_in_sync()


@contextmanager
def _damaged(cluster, victim, meanwhile):
    """Damages a segment, and waits for its repair. The brokers must scrub often."""
    cluster.wait_until_in_sync()
    with meanwhile:
        # A tiered partition's segment might leave the disk before anything reads it.
        tiered = {note.parent for note in victim.data.glob("*/remote-range.json")}
        segments = (path for path in sorted(victim.data.glob("*/*.log")) if path.parent not in tiered)
        segment = _CHANCE.choice([path for path in segments if path.stat().st_size])
        harms = DAMAGE | {"flipped": lambda path, _: flip(path, _FIRST_RECORD)}
        print(kind := _CHANCE.choice(list(harms)), segment)
        repaired = f"repaired {segment.parent.name}\n"
        before = victim.log.read_text().count(repaired)
        harms[kind](segment, _CHANCE)
    yield
    wait_for(lambda: victim.log.read_text().count(repaired) > before)
    cluster.wait_until_in_sync()


def damage_running(cluster, victim):
    return _damaged(cluster, victim, nullcontext())


def damage_stopped(cluster, victim):
    return _damaged(cluster, victim, stop(cluster, victim))


@contextmanager
def pause(cluster, victim):
    victim.pause()
    yield
    victim.resume()


@contextmanager
def kill_zookeeper(cluster, victim):
    cluster.zookeeper.child.kill()
    yield
    cluster.zookeeper.start()


@contextmanager
def pause_zookeeper(cluster, victim):
    cluster.zookeeper.child.process.send_signal(signal.SIGSTOP)
    yield
    cluster.zookeeper.child.process.send_signal(signal.SIGCONT)


def cut_from_peers(cluster, victim):
    return _cut(victim.peer_link)


def cut_from_zookeeper(cluster, victim):
    return _cut(victim.zookeeper_link)


def cut_from_both(cluster, victim):
    """Clients still reach it, and it may think that it leads."""
    return _cut(victim.peer_link, victim.zookeeper_link)


def cut_from_clients(cluster, victim):
    return _cut(victim.client_link)


ESSENTIAL = (kill, pause, wipe, kill_zookeeper, cut_from_both, damage_running)
_CUTS = (cut_from_peers, cut_from_zookeeper, cut_from_clients)
ALL = (*ESSENTIAL, *_CUTS, kill_two, kill_all, stop, pause_zookeeper, damage_stopped)
