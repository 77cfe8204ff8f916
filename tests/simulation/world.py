"""The clock, the network and the metadata store, all driven by one seed."""

import heapq
from dataclasses import replace
from itertools import count
from random import Random
from typing import NamedTuple
from uuid import UUID

from emberlog_broker.metadata.machines.elections import Policy
from emberlog_broker.metadata.machines.image import Image, PartitionId
from emberlog_broker.metadata.topics import PartitionState, Topic

SESSION_TIMEOUT = 2.0
MAX_LAG = 1.0
_SHORT_DELAY, _LONG_DELAY = 0.08, 3 * SESSION_TIMEOUT
STORE = 0  # its address on the network; brokers count from 1
TOPIC = "t"
PARTITION = PartitionId(UUID(int=1), 0)
_START_MS = 1_700_000_000_000


def state_of(image, index=0):
    return image.topics[TOPIC].partitions[index]


def policy_of(topic):
    return Policy(int(topic.configs["min.insync.replicas"]))


class Weather(NamedTuple):
    """The share of messages that meet each fate."""

    dropped: float = 0
    delayed: float = 0
    repeated_late: float = 0

    @classmethod
    def at_random(cls, random):
        return cls(random.choice((0, 0.02, 0.15)), random.choice((0, 0.05, 0.25)), random.choice((0, 0.1, 0.5)))


class World:
    def __init__(self, seed):
        self.random, self.now = Random(seed), 0.0
        self.between_brokers = self.to_store = Weather()
        self.cut_links = set()
        self._events, self._serials = [], count()

    def clock(self):
        return _START_MS + int(self.now * 1000)

    def later(self, delay, action, *arguments):
        heapq.heappush(self._events, (self.now + delay, next(self._serials), action, arguments))

    def send(self, source, destination, action, *arguments):
        """Each message takes its own time, so messages overtake each other."""
        chance = self.random.random
        weather = self.to_store if STORE in (source, destination) else self.between_brokers
        if frozenset((source, destination)) in self.cut_links or chance() < weather.dropped:
            return
        self.later(chance() * (_LONG_DELAY if chance() < weather.delayed else _SHORT_DELAY), action, *arguments)
        if chance() < weather.repeated_late:
            self.later(chance() * _LONG_DELAY, action, *arguments)

    def run(self, seconds):
        end, events = self.now + seconds, self._events
        while events and events[0][0] <= end:
            self.now, _, action, arguments = heapq.heappop(events)
            action(*arguments)
        self.now = end

    def new_id(self):
        return UUID(int=self.random.getrandbits(128))


class Store:
    """What ZooKeeper gives: compare-and-set on one revision, and sessions that end after a silence."""

    def __init__(self, world, replicas, min_isr, on_change, partitions=1):
        orders = (replicas[index:] + replicas[:index] for index in range(partitions))
        states = tuple(PartitionState(-1, 0, order, (), min_isr=min_isr, elr=order) for order in orders)
        topic = Topic(TOPIC, PARTITION.topic_id, states, {"min.insync.replicas": str(min_isr)})
        self._world, self._on_change = world, on_change
        self._image = Image("simulated", topics={TOPIC: topic})
        self._heard_at = {}  # by session

    @property
    def image(self):
        if expired := [epoch for epoch, at in self._heard_at.items() if self._world.now - at > SESSION_TIMEOUT]:
            self.end_sessions(expired)
        return self._image

    def end_sessions(self, epochs):
        self._heard_at = {epoch: at for epoch, at in self._heard_at.items() if epoch not in epochs}
        self._image = replace(self._image, sessions=frozenset(self._heard_at))

    def read(self, node_id, process_id):
        image = self.image
        if image.has_session(node_id) and image.brokers[node_id].process_id == process_id:
            self._heard_at[image.brokers[node_id].epoch] = self._world.now
        return image

    def commit(self, before, after):
        if after is not before and before.revision == self.image.revision:
            self._heard_at |= dict.fromkeys(after.sessions - before.sessions, self._world.now)
            self._image = replace(after, revision=before.revision + 1, sessions=frozenset(self._heard_at))
            self._on_change()

    def change(self, change):
        """A change that its broker has begun anew until it met the current revision."""
        image = self.image
        self.commit(image, change(image))
