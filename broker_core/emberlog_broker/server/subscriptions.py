"""What a consumer fetches, and the fetch sessions (KIP-227) that keep it from one request to the next.

A subscription has a slot for each partition. A slot is due until a read finds nothing more to give, and then rests
until its partition or its consumer changes it. Only due slots are read, so idle partitions cost nothing.

A fetch outside a session has a subscription too. A large one stays with its connection, because librdkafka knows no
sessions and asks for much the same again: its resting slots then give their last answer without a read.
"""

import secrets
from collections import OrderedDict
from collections.abc import Callable, Hashable
from time import monotonic
from uuid import UUID

from emberlog_broker.metadata.topics import MAX_TOPIC_NAME_LENGTH
from emberlog_broker.replication.partition import Partition
from emberlog_broker.settings.setting import INT_MAX
from emberlog_common.kafka.protocol.codec import Body, Message
from emberlog_common.kafka.protocol.errors import ErrorCode, ProtocolError

FIRST_VERSION_WITH_TOPIC_IDS = 13
UNUSED_SECONDS = 120
_FIRST_VERSION_WITH_SESSIONS = 7
_OPENING_EPOCH, _CLOSING_EPOCH = 0, -1
_MAX_PARTITIONS = 100_000  # of all sessions together, and as many again of all connections
_FEWEST_KEPT_PARTITIONS = 32  # for a connection
# No partition tells its watchers of a new log start or a lost lease, so each fetch also reads a few resting slots.
_SWEPT_SLOTS = 4

TopicKey = str | UUID | None


class Slot:
    __slots__ = ("_subscription", "partition", "resting", "told", "topic", "wanted")

    def __init__(self, subscription: "Subscription", topic: TopicKey, wanted: Message) -> None:
        self._subscription, self.topic, self.wanted = subscription, topic, wanted
        self.partition: Partition | None = None
        self.resting: Body | None = None  # its answer while it is not due
        self.told: tuple[int, ...] | None = None  # the offsets in its last answer

    def __call__(self, _: Partition) -> None:
        subscription = self._subscription
        subscription.due[self] = None
        if subscription.waiter:
            subscription.waiter(self)

    def watch(self, partition: Partition | None) -> None:
        if self.partition:
            self.partition.watchers.discard(self)
        if partition:
            partition.watchers.add(self)
        self.partition = partition

    def note(self, answer: Body) -> bool:
        """Returns whether the answer tells the consumer anything new."""
        before, failed = self.told, "error_code" in answer
        self.told = (
            None if failed else (answer["high_watermark"], answer["last_stable_offset"], answer["log_start_offset"])
        )
        return failed or self.told != before or "diverging_epoch" in answer or answer["records"] != b""


class Subscription:
    def __init__(self, owner: Hashable, by_id: bool) -> None:
        self.owner, self.by_id = owner, by_id
        self.session_id = 0  # while it is in no session
        self.is_kept = False  # by a connection, which is then its owner
        self.next_epoch = 1
        self.is_full = True  # the answer names every partition
        self.used_at = 0.0
        self.terms: object = None
        self.slots: OrderedDict[tuple[TopicKey, int], Slot] = OrderedDict()  # the next to be swept first
        self.due: dict[Slot, None] = {}  # longest waiting first, so that a busy one starves no other
        self.waiter: Callable[[Slot | None], None] | None = None  # is told None when the subscription closes

    def add(self, topics: list[Message]) -> None:
        slots, due = self.slots, self.due
        for topic in topics:
            key = topic.topic_id if self.by_id else topic.topic
            for wanted in topic.partitions:
                if slot := slots.get(name := (key, wanted.partition)):
                    slot.wanted = wanted
                else:
                    slot = slots[name] = Slot(self, key, wanted)
                due[slot] = None

    def renew(self, topics: list[Message], terms: object) -> dict[Slot, Body]:
        """Takes a whole new list of partitions. Returns their answers in its order, empty for those that are due."""
        earlier, was_due, same_terms = self.slots, self.due, terms == self.terms
        self.slots, self.due, self.terms = OrderedDict(), {}, terms
        slots, due, answers = self.slots, self.due, {}
        for topic in topics:
            key = topic.topic_id if self.by_id else topic.topic
            for wanted in topic.partitions:
                name = key, wanted.partition
                found = earlier.pop(name, None)
                slot = slots[name] = found or slots.get(name) or Slot(self, key, wanted)
                answer, partition, before = slot.resting, slot.partition, slot.wanted
                slot.topic, slot.wanted = key, wanted
                if (
                    answer
                    and partition
                    and same_terms
                    and slot not in was_due
                    and wanted.fetch_offset == before.fetch_offset
                    and wanted.current_leader_epoch == before.current_leader_epoch
                    and wanted.last_fetched_epoch == before.last_fetched_epoch
                    and partition.leads
                    and partition.log.damage is None
                    and partition.log_start_offset == answer["log_start_offset"]
                ):
                    answers[slot] = answer
                else:
                    due[slot], answers[slot] = None, {}
        for slot in earlier.values():
            slot.watch(None)
        return answers

    def forget(self, topics: list[Message]) -> None:
        for topic in topics:
            for index in topic.partitions:
                if slot := self.slots.pop((topic.topic_id if self.by_id else topic.topic, index), None):
                    slot.watch(None)
                    self.due.pop(slot, None)

    def sweep(self, terms: object) -> None:
        """Makes a few slots due, or all of them if the terms on which they were read have changed."""
        for _ in range(min(_SWEPT_SLOTS, len(self.slots)) if terms == self.terms else len(self.slots)):
            name, slot = self.slots.popitem(last=False)
            self.slots[name], self.due[slot] = slot, None
        self.terms = terms

    def body(self, answers: dict[Slot, Body]) -> Body:
        """Returns the answer to the fetch, and takes it as told."""
        topics: list[Body] = []
        field, last, in_session = "topic_id" if self.by_id else "topic", None, self.session_id != 0
        for slot, answer in answers.items():
            if (in_session or not self.is_full) and not slot.note(answer):
                continue
            if not topics or (slot.topic is not last and slot.topic != last):
                topics.append({field: (last := slot.topic), "partitions": []})
            topics[-1]["partitions"].append(answer)
            if in_session and answer["records"] != b"":
                self.due[slot] = self.due.pop(slot)
        self.used_at = monotonic()
        if not (in_session or self.is_kept):
            self.close()
        return {"session_id": self.session_id, "responses": topics}

    def close(self) -> None:
        for slot in self.slots.values():
            if slot.partition:
                slot.partition.watchers.discard(slot)
        self.slots.clear()
        self.due.clear()
        if self.waiter:
            self.waiter(None)


class ConsumerSessions:
    """A consumer that finds no room fetches without a session, and asks again with each fetch."""

    def __init__(self, max_sessions: int) -> None:
        self._max_sessions = max_sessions
        self._by_id: dict[int, Subscription] = {}
        self._partitions = 0
        self._by_connection: dict[Hashable, Subscription] = {}
        self._kept_partitions = 0

    def subscription(
        self, request: Message, version: int, owner: Hashable, connection: Hashable, terms: object
    ) -> tuple[Subscription, dict[Slot, Body]]:
        """Returns it with the answers that need no read.

        Only its `owner` can use or close a session. `terms` is all else that decides what a read gives.
        """
        has_sessions, by_id = version >= _FIRST_VERSION_WITH_SESSIONS, version >= FIRST_VERSION_WITH_TOPIC_IDS
        epoch = request.session_epoch if has_sessions else _CLOSING_EPOCH
        known = self._by_id.get(request.session_id) if has_sessions else None
        if known and known.owner != owner:
            known = None
        if epoch not in (_OPENING_EPOCH, _CLOSING_EPOCH):
            return self._resume(known, request, by_id, terms), {}
        if known:
            self.close(known)
        count = sum(len(topic.partitions) for topic in request.topics)
        opens = epoch == _OPENING_EPOCH and len(self._by_id) < self._max_sessions
        opens = opens and _fits(self._partitions + count, request, by_id)
        if not opens and count >= _FEWEST_KEPT_PARTITIONS:
            subscription = self._by_connection.pop(connection, None) or Subscription(connection, by_id)
            self._kept_partitions -= len(subscription.slots)
            subscription.by_id, subscription.is_kept = by_id, _fits(self._kept_partitions + count, request, by_id)
            answers = subscription.renew(request.topics, (terms, version))
            if subscription.is_kept:
                self._by_connection[connection] = subscription
                self._kept_partitions += len(subscription.slots)
            return subscription, answers
        subscription = Subscription(owner, by_id)
        subscription.add(request.topics)
        if opens:
            while (session_id := 1 + secrets.randbelow(INT_MAX)) in self._by_id:
                pass
            subscription.session_id, subscription.terms = session_id, terms
            self._by_id[session_id] = subscription
            self._partitions += len(subscription.slots)
        return subscription, {}

    def close(self, subscription: Subscription) -> None:
        if self._by_id.pop(subscription.session_id, None):
            self._partitions -= len(subscription.slots)
        elif subscription.is_kept:
            del self._by_connection[subscription.owner]
            self._kept_partitions -= len(subscription.slots)
        subscription.session_id, subscription.is_kept = 0, False
        subscription.close()

    def expire(self) -> None:
        now = monotonic()
        for subscription in [*self._by_id.values(), *self._by_connection.values()]:
            if not subscription.waiter and now - subscription.used_at > UNUSED_SECONDS:
                self.close(subscription)

    def _resume(self, known: Subscription | None, request: Message, by_id: bool, terms: object) -> Subscription:
        if known is None:
            raise ProtocolError(ErrorCode.fetch_session_id_not_found)
        if request.session_epoch != known.next_epoch or known.waiter:
            raise ProtocolError(ErrorCode.invalid_fetch_session_epoch)
        if by_id != known.by_id:
            raise ProtocolError(ErrorCode.fetch_session_topic_id_error)
        known.next_epoch, known.is_full = known.next_epoch % INT_MAX + 1, False
        self._partitions -= len(known.slots)
        known.add(request.topics)
        known.forget(request.forgotten_topics_data)
        fits = _fits(self._partitions + len(known.slots), request, by_id)
        self._partitions += len(known.slots)
        if not (fits and known.slots):
            self.close(known)
        if not fits:
            raise ProtocolError(ErrorCode.fetch_session_id_not_found)
        known.sweep(terms)
        return known


def _fits(partitions: int, request: Message, by_id: bool) -> bool:
    return partitions <= _MAX_PARTITIONS and (
        by_id or all(len(topic.topic) <= MAX_TOPIC_NAME_LENGTH for topic in request.topics)
    )
