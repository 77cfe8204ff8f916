"""Keeps a view level with the log. Records and positions are committed together, so a kill loses and repeats none."""

import logging
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Self

from confluent_kafka import OFFSET_BEGINNING, KafkaError, Message, TopicPartition

from emberlog import App, EmberlogError
from emberlog_orders import model
from emberlog_orders.settings import Settings
from emberlog_orders.view.database import Database
from emberlog_orders.view.folding import ChangeDecoder, Fold
from emberlog_orders.view.log import LogClient, LogUnavailableError, Offsets, Partition

_FIRST_PAUSE_SECONDS = 0.25

_logger = logging.getLogger(__name__)

_BATCH = 1000
_REVIEW_SECONDS = 5

_JOB_TOPICS = (model.ORDERS, model.INVENTORY, model.STATUS)


class Worker(ABC):
    """A thread that calls `work` again and again while it is open, whatever fails. `problem` is the latest failure."""

    longest_pause_seconds = 2.0
    longest_stop_seconds: float | None = None

    def __init__(self, activity: str) -> None:
        self.problem: str | None = None
        self.stopping = threading.Event()
        self._activity, self._pause = activity, _FIRST_PAUSE_SECONDS
        self._thread = threading.Thread(target=self._run, name=activity, daemon=True)

    @abstractmethod
    def work(self) -> None: ...

    def recovered(self) -> None:
        if self.problem:
            _logger.warning("%s works again", self._activity)
        self.problem, self._pause = None, _FIRST_PAUSE_SECONDS

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stopping.set()
        self._thread.join(self.longest_stop_seconds)

    def _run(self) -> None:
        while not self.stopping.is_set():
            try:
                self.work()
            except Exception as failure:
                if str(failure) != self.problem:
                    is_foreseen = isinstance(failure, EmberlogError)
                    _logger.warning(
                        "%s failed, and goes on trying: %s", self._activity, failure, exc_info=not is_foreseen
                    )
                self.problem = str(failure)
                self.stopping.wait(self._pause)
                self._pause = min(2 * self._pause, self.longest_pause_seconds)


class ViewUpdater(Worker):
    """`listeners` are called in its thread after each commit, with the ids of the orders that changed."""

    def __init__(
        self, log: LogClient, database: Database, group: str, topics: Collection[str], repeat_days: int
    ) -> None:
        super().__init__("following the log")
        self.log, self.database, self.group = log, database, group
        self.listeners: list[Callable[[set[str]], None]] = []
        self._topics, self._repeat_days, self._decoder = topics, repeat_days, ChangeDecoder(log)
        self._partitions: dict[Partition, str] = {}
        with database.reading() as db:
            stored = db.execute("SELECT topic, part, topic_id, next FROM positions").fetchall()
        self._topic_ids = {topic: id for topic, _, id, _ in stored}
        self._positions: Offsets = {(topic, partition): next for topic, partition, _, next in stored}

    def ends(self) -> Offsets:
        """A view that has reached these holds all that was written before the call."""
        return self.log.ends(self._partitions or self.log.partitions(self._topics))

    def has_reached(self, offsets: Offsets) -> bool:
        is_reviewed = bool(self._partitions)
        return is_reviewed and all(self._positions.get(each, 0) >= offset for each, offset in offsets.items())

    def work(self) -> None:
        self._review()
        self._tell(set())
        settings = {"enable_partition_eof": True, "fetch_wait_max_ms": 200, "fetch_queue_backoff_ms": 20}
        with closing(self.log.consumer(self.group, **settings)) as consumer:
            starts = {each: self._positions.get(each, OFFSET_BEGINNING) for each in self._partitions}
            consumer.assign([TopicPartition(*each, start) for each, start in starts.items()])
            review_at = time.monotonic() + _REVIEW_SECONDS
            while not self.stopping.is_set():
                self.database.purge()
                if (first := consumer.poll(0.1)) is not None:
                    self._apply([first, *consumer.consume(_BATCH, 0)])
                if time.monotonic() > review_at:
                    if self._review():
                        return
                    review_at = time.monotonic() + _REVIEW_SECONDS
                    self.recovered()

    def _review(self) -> bool:
        """Whether reading must start anew: there are other partitions, or this is not the log that the view is of."""
        partitions = self.log.partitions(self._topics)
        ends = self.log.ends(partitions, committed=False)
        is_another = any(self._topic_ids.get(topic, id) != id for (topic, _), id in partitions.items()) or any(
            position > ends.get(each, 0) for each, position in self._positions.items()
        )
        if is_another:
            _logger.warning("the log is not the one that %s was built from: rebuilding it", self.database.path)
            self._positions = {}
            self.database.empty()
        has_changed = is_another or partitions != self._partitions
        self._topic_ids, self._partitions = {topic: id for (topic, _), id in partitions.items()}, partitions
        return has_changed

    def _apply(self, messages: Sequence[Message]) -> None:
        reached: Offsets = {}
        records = []
        for message in messages:
            error, partition = message.error(), (message.topic() or "", message.partition() or 0)
            if error is None:
                records.append(message)
                reached[partition] = (message.offset() or 0) + 1
            elif error.code() != KafkaError._PARTITION_EOF:
                raise LogUnavailableError(error.str())
            elif (end := message.offset()) is not None and end >= 0:  # an end passes over transactions' markers
                reached[partition] = end
        changes = list(self._decoder.changes(records))
        with self.database.writing() as db:
            fold = Fold(db, self._repeat_days)
            for change in changes:
                change(fold)
            rows = [(topic, index, self._topic_ids[topic], next) for (topic, index), next in reached.items()]
            db.executemany("REPLACE INTO positions VALUES (?, ?, ?, ?)", rows)
        self._positions = self._positions | reached
        self._tell(fold.changed)

    def _tell(self, changed: set[str]) -> None:
        for listener in tuple(self.listeners):
            listener(changed)


@contextmanager
def open_view(log: LogClient, settings: Settings, folder: Path, group: str, own_topic: str) -> Iterator[ViewUpdater]:
    """The view follows the job's topics, the notices of `emberlog forget`, and one topic of the service's own."""
    topics = (*_JOB_TOPICS, model.FORGOTTEN, own_topic)
    with closing(Database(folder)) as database:
        _prepare(log, settings, topics)
        with ViewUpdater(log, database, group, topics, settings.repeat_window_days) as follower:
            yield follower


def _prepare(log: LogClient, settings: Settings, topics: Collection[str]) -> None:
    if log.missing(_JOB_TOPICS):
        from emberlog_orders.application import NAME, validate_orders  # which loads PySpark

        app = App(NAME, bootstrap_servers=log.bootstrap_servers, registry_url=log.registry_url)
        validate_orders(app, settings).prepare()
    log.create_own_topics(topics)
