import json

import pytest

from emberlog import EmberlogError
from emberlog_connectors.source.loss import job_options
from emberlog_connectors.source.opening import BrokerLogs, open_logs
from emberlog_connectors.source.options import SourceOptions
from emberlog_connectors.source.planner import Planner
from tests.support.commands import Commands
from tests.support.requests import batch, create, produce
from tests.support.source import Stream, offsets, write_transactions
from tests.support.waiting import wait_for


def from_the_start(log, **options):
    return Stream(**log.options, startingOffsets="earliest", **options)


def test_a_stream_starts_at_the_end_and_is_idle_without_records(log):
    log.create().fill(3)
    stream = Stream(**log.options)
    assert (stream.next(), stream.next()) == ([], None)
    log.fill(2)
    assert (offsets(stream.next()), stream.next()) == ([3, 4], None)


def test_with_no_listener_the_next_trigger_publishes_the_lag(log):
    log.create().fill(3)
    stream = from_the_start(log, kafka_group_id=log.topic, maxOffsetsPerTrigger=2)
    stream.next()
    for lag in (1, 0):
        stream.next()
        assert Commands(log.address).json("group", "describe", log.topic)["partitions"][0]["lag"] == lag


def test_a_replay_of_the_first_batch_reads_what_it_read_before(log):
    log.create().fill(3)
    first = Stream(**log.options).plan()
    log.fill(2)
    again = Stream(**log.options)
    assert (again.run(first), offsets(again.next())) == ([], [3, 4])


def test_a_source_with_nothing_new_gives_nothing_again(log):
    stream = from_the_start(log.create().fill(3))
    assert (len(stream.next()), stream.run(stream.position)) == (3, [])


def test_available_now_goes_on_after_a_restart_and_stops(log):
    log.create().fill(25)
    first = from_the_start(log, maxOffsetsPerTrigger=10, available_now=True)
    assert len(first.next()) == 10
    second = from_the_start(log, maxOffsetsPerTrigger=10, available_now=True, position=first.position)
    log.fill(5)
    assert [len(rows) for rows in iter(second.next, None)] == [10, 5]


def test_the_limit_is_shared_by_backlog_and_starves_nobody(log):
    log.create(3).fill(300).fill(99, partition=1).fill(1, partition=2)
    partitions = [row["partition"] for row in from_the_start(log, maxOffsetsPerTrigger=40).next()]
    assert [partitions.count(index) for index in range(3)] == [30, 9, 1]


def test_a_small_batch_waits_for_more_or_for_the_delay(log):
    log.create()
    patient = Stream(**log.options, minOffsetsPerTrigger=5)
    hasty = Stream(**log.options, minOffsetsPerTrigger=5, maxTriggerDelay="50ms")
    assert patient.next() == hasty.next() == []
    log.fill(4)
    assert patient.next() is None
    assert len(wait_for(hasty.next)) == 4
    log.fill(1)
    assert len(patient.next()) == 5


def test_a_range_of_aborted_records_and_markers_moves_the_offsets_on(log):
    stream = Stream(**log.create().options)
    stream.next()
    write_transactions(log.address, log.topic, ([b"a", b"b"], False))
    assert (stream.next(), stream.position["offsets"]) == ([], {log.topic: {"0": 3}})


def test_deleted_offsets_are_named_or_skipped_once(log, caplog):
    stream = from_the_start(log.create().fill(2))
    stream.next()
    log.fill(8).trim(5)
    with pytest.raises(EmberlogError, match=f"offsets 2-4 of {log.topic}-0 were deleted"):
        stream.next()
    lenient = from_the_start(log, position=stream.position, failOnDataLoss=False)
    assert (offsets(lenient.next()), lenient.next()) == ([5, 6, 7, 8, 9], None)
    assert caplog.text.count("offsets 2-4") == 1


@pytest.mark.parametrize("count", [2, 5, 9])
def test_a_recreated_topic_is_noticed_whatever_its_size(log, count):
    stream = from_the_start(log.create().fill(5))
    stream.next()
    log.delete().create().fill(count)
    with pytest.raises(EmberlogError, match="deleted and created again"):
        stream.next()
    assert offsets(from_the_start(log, position=stream.position, failOnDataLoss=False).next()) == list(range(count))


def test_a_deleted_topic_and_a_checkpoint_past_the_log_are_data_loss(log):
    stream = from_the_start(log.create().fill(5))
    stream.next()
    with pytest.raises(EmberlogError, match="ends at offset 5, before the expected offset 7"):
        from_the_start(log, position=stream.position | {"offsets": {log.topic: {"0": 7}}}).next()
    log.delete()
    with pytest.raises(EmberlogError, match="was deleted"):
        stream.next()


@pytest.mark.parametrize("options", [{}, {"fetchOffset_numRetries": 0, "failOnDataLoss": False}])
def test_one_empty_metadata_answer_resets_nothing(log, monkeypatch, options):
    stream = from_the_start(log.create().fill(5), **options)
    stream.next()
    answers, topics = iter([{}]), BrokerLogs.topics
    monkeypatch.setattr(BrokerLogs, "topics", lambda *arguments: next(answers, topics(*arguments)))
    assert stream.next() is None
    log.fill(1)
    assert offsets(stream.next()) == [5]


def test_partitions_and_topics_that_come_later_start_at_their_first_record(log):
    stream = Stream(log.create().fill(5).address, subscribePattern=f"{log.topic}.*")
    stream.next()
    log.grow(2).fill(2, partition=1)
    create(log.wire, f"{log.topic}-more")
    produce(log.wire, f"{log.topic}-more", batch(b"x"))
    assert offsets(stream.next()) == [0, 1, 0]


def planner_with_a_feed(log):
    feed = f"a-{log.topic}"
    create(log.wire, feed)
    given = {"bootstrap.servers": log.address, "subscribe": f"{feed},{log.topic}", "startingOffsets": "earliest"}
    options = SourceOptions.parse(given)
    return Planner(options, open_logs(options.access), precedence={feed: 1}), feed


def test_a_topic_with_precedence_is_sampled_last(log, monkeypatch):
    planner, feed = planner_with_a_feed(log.create().fill(5))
    start, sample = planner.starting_point(), BrokerLogs.offsets

    def sample_then_write(self, times):
        sampled = sample(self, times)
        if times == {(log.topic, 0): -1}:
            produce(log.wire, feed, batch(b"1", b"2"))
        return sampled

    monkeypatch.setattr(BrokerLogs, "offsets", sample_then_write)
    assert planner.advance(start, limit=2).offsets == {(log.topic, 0): 2, (feed, 0): 2}


def test_its_backlog_is_read_first_in_bounded_batches_and_starves_nobody(log):
    planner, feed = planner_with_a_feed(log.create().fill(3))
    progress, ends = planner.starting_point(), []
    for _ in range(6):
        produce(log.wire, feed, batch(*[b"event"] * 5))
        progress = planner.advance(progress, limit=2)
        ends.append((progress.offsets[feed, 0], progress.offsets[log.topic, 0]))
    assert ends == [(2, 0), (4, 0), (5, 2), (7, 2), (9, 2), (11, 2)]


def test_a_stream_can_follow_a_data_directory(log, broker):
    log.create().fill(2)
    stream = Stream(path=broker.broker.directory.path, subscribe=log.topic, startingOffsets="earliest")
    assert offsets(stream.next()) == [0, 1]
    log.fill(1)
    assert offsets(stream.next()) == [2]


@pytest.mark.parametrize(
    ("stored", "message"),
    [
        ('{"t": {"0": 5, "1": 2}}', 'Kafka connector.*set startingOffsets to {"t":{"0":5,"1":2}}$'),
        ('{"logOffset": 3}', "another source.*set startingOffsets"),
        ('{"version": 2}', "format 2"),
    ],
)
def test_a_foreign_checkpoint_is_refused(log, stored, message):
    with pytest.raises(EmberlogError, match=message):
        Stream(**log.options, position=json.loads(stored)).next()


def test_an_unfinished_batch_of_the_kafka_connector_is_not_skipped(log):
    with pytest.raises(EmberlogError, match=r'startingOffsets to {"t":{"0":5}}'):
        Stream(**log.options, position={"t": {"0": 5}}).run({"t": {"0": 9}})
    with pytest.raises(EmberlogError, match=r"never finished a batch.*sources/0/0"):
        Stream(**log.options).run({"t": {"0": 9}})


def test_a_job_is_told_of_a_variable_and_not_of_an_option(log, monkeypatch):
    stream = from_the_start(log.create().fill(5), **job_options())
    stream.next()
    log.delete().create().fill(2)
    with pytest.raises(EmberlogError, match=rf'{{"{log.topic}":{{"0":5}}}}\. .* with EMBERLOG_SKIP_LOST_RECORDS=true$'):
        stream.next()
    monkeypatch.setenv("EMBERLOG_SKIP_LOST_RECORDS", "true")
    assert offsets(from_the_start(log, position=stream.position, **job_options()).next()) == [0, 1]
    monkeypatch.setenv("EMBERLOG_SKIP_LOST_RECORDS", "yes")
    with pytest.raises(EmberlogError, match="must be true or false"):
        job_options()
