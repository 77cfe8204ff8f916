import json

import httpx
import pytest
from confluent_kafka import ConsumerGroupTopicPartitions, Producer, TopicPartition
from confluent_kafka.admin import AdminClient

from emberlog import App, Console
from emberlog.console import activity, applications, dead_letters, outcomes, quality, searching, status_counts
from emberlog.console.topic_reader import ReadBudget, TopicReader
from emberlog_common.kafka.connection import Connection
from emberlog_pipelines.planning.plan import own_topic
from emberlog_pipelines.runtime.description import announced, describe
from tests.support.confluent import consume, create_topic, produce
from tests.support.console import Api
from tests.support.payments import PAYMENT, Credit, Positive, payment
from tests.support.serializers import produce_with_serializers
from tests.support.waiting import free_port, wait_for


def state(api, job):
    return next(each["state"] for each in api.get("applications")["applications"] if each["name"] == job.name)


def test_an_application_is_running_silent_stopped_or_failed(api, job, monkeypatch):
    assert state(api, job) == "stopped"
    with job.running():
        wait_for(lambda: state(api, job) == "running")
        monkeypatch.setattr(applications, "_SILENT_AFTER_MS", -1)
        assert state(api, job) == "silent"
    with pytest.raises(ZeroDivisionError), job.running():
        _ = 1 / 0
    assert state(api, job) == "failed"

    produce(job.address, own_topic(job.name, "description"), [("description", '{"version": 2}')])
    assert any(job.name in problem and "has format 2" in problem for problem in api.get("applications")["problems"])


def test_a_description_names_each_topic_and_check():
    app = App("a").validate("in", id="id", schema=PAYMENT, validators=[Credit()], into="out", failed="bad")
    plan = app._validation.plan(lambda topic, format: format.resolve([topic], None)).plan
    found = describe(app._validation, plan, ["dead-letters/clicks", "writes/totals"])
    assert [(port.role, port.topic) for port in (*found.inputs, *found.outputs, *found.stream_outputs)] == [
        *[("source", "in"), ("feed", "top-ups"), ("status", "out"), ("verdicts", "in-verdicts"), ("failed", "bad")],
        *[("dead_letters", "in-dead-letters"), ("reports", "top-ups-reports")],
        *[("dead_letters", "clicks-dead-letters"), ("output", "totals")],
    ]
    assert [(each.kind, each.key, each.needs) for each in found.checks] == [("reserving", "account", ("top-ups",))]
    assert found.stream_inputs == ["clicks"]


def test_activity_counts_each_status_once_and_shows_the_lag(api, job):
    job.arrive(*"abcdefg")
    job.decide({"a": None, "b": "negative", "c": "negative"}, read=3)
    assert api.get("application", name=job.name)["lag"][-1] == 4
    job.decide({"d": None, "e": "zero"}, read=5)
    produce(job.address, job.status, [("junk", "not a status"), ("a", None)])
    found = api.get("application", name=job.name)
    assert {name: sum(counts) for name, counts in found["statuses"].items()} == {
        "VALIDATED": 2,
        "FAILED": 3,
        "ERROR": 0,
    }
    assert [(each["reason"], each["total"]) for each in found["reasons"]] == [("negative", 2), ("zero", 1)]
    assert (sum(found["arrived"]), found["lag"][0], found["lag"][-1]) == (7, 0, 2)
    assert (found["topics"][job.name]["lag"], found["counted_since_ms"]) == (2, None)


def test_a_rate_counts_neither_markers_nor_aborted_records(api, job, monkeypatch):
    monkeypatch.setattr(activity, "_RATE_MS", 1_000_000)
    monkeypatch.setattr(activity, "ReadBudget", lambda *_, **__: ReadBudget(seconds=120))
    producer = Producer({"bootstrap.servers": job.address, "transactional.id": job.name})
    producer.init_transactions(60)
    for end in (producer.commit_transaction, producer.abort_transaction, producer.commit_transaction):
        producer.begin_transaction()
        producer.produce(job.letters, "x")
        producer.flush(60)
        end(60)
    wait_for(lambda: api.get("topic", name=job.letters)["offsets"] == 6)
    assert api.get("application", name=job.name)["topics"][job.letters]["rate"] == 2 / 1000


def test_a_broker_that_does_not_answer_is_named_and_no_figure_is_guessed(api, job, monkeypatch):
    node = api.get("cluster")["brokers"][0]["id"]
    monkeypatch.setattr(TopicReader, "_answers", lambda *_: False)
    cause = f"broker {node} does not answer"
    offline = f"partition 0 of {own_topic(job.name, 'description')} is offline: {cause}"
    assert api.refusal("application", name=job.name) == (503, offline)
    assert api.refusal("journey", application=job.name, id="a") == (503, offline)
    assert api.refusal("letters", topic=job.letters)[0] == 503
    assert api.refusal("groups") == (503, f"can't list the groups: {cause}")
    assert api.get("topic", name=job.name)["offline"] == 1
    assert api.get("records", topic=job.name)["offline"] == [0]


def test_no_decoder_is_left_waiting_for_a_registry_that_is_down(job, monkeypatch):
    job.decide({"a": None}, read=0)
    monkeypatch.setattr("emberlog.console.backend.INTERACTIVE_PATIENCE", 0)
    monkeypatch.setattr("emberlog.console.backend.Format", None)
    with Console(job.address, f"http://127.0.0.1:{free_port()}") as console, httpx.Client(timeout=120) as http:
        http.base_url = console.url
        status, message = Api(http).refusal("application", name=job.name)
    assert status == 503
    assert "can't reach the schema registry" in message


def test_counting_is_bounded_and_says_so(api, job, monkeypatch):
    monkeypatch.setattr(status_counts, "MOST_OFFSETS", 10)
    monkeypatch.setattr(status_counts, "MOST_REASONS", 3)
    job.decide({str(number): f"reason-{number}" for number in range(30)}, read=0)
    found = api.get("application", name=job.name)
    assert sum(found["statuses"]["FAILED"]) == 10
    assert found["counted_since_ms"] > found["start_ms"]
    assert [each["total"] for each in found["reasons"]] == [7, 1, 1, 1]
    assert found["reasons"][0]["reason"] == status_counts.OTHER_REASONS


def test_a_stream_job_has_its_groups_lag(api, broker, topic):
    create_topic(broker.address, topic)
    produce(broker.address, topic, [(None, "x")] * 5)
    admin = AdminClient({"bootstrap.servers": broker.address})
    admin.alter_consumer_group_offsets([ConsumerGroupTopicPartitions(topic, [TopicPartition(topic, 0, 2)])])[
        topic
    ].result()
    with announced(
        topic, Connection(broker.address), describe(None, None, [f"dead-letters/{topic}", "writes/not-made-yet"])
    ):
        wait_for(lambda: api.http.get("/api/application", params={"name": topic}).is_success)
    assert api.get("application", name=topic)["topics"][topic]["lag"] == 3
    assert "validates nothing" in api.refusal("journey", application=topic, id="a")[1]
    (listed,) = (each for each in api.get("groups")["groups"] if each["name"] == topic)
    assert (listed["total_lag"], listed["topics"]) == (3, [topic])
    assert api.get("group", name=topic)["partitions"][0]["committed_offset"] == 2
    assert api.refusal("group", name="no/such")[0] == 404


def test_a_journey_has_the_record_each_latest_verdict_and_the_status(api, job, monkeypatch):
    ids = [f"é/{number}" for number in range(400)]
    job.arrive(*ids, "waiting")
    job.decide(dict.fromkeys(ids), read=400)
    job.decide({ids[1]: "negative"}, read=400)

    found = api.get("journey", application=job.name, id=ids[1])
    assert (json.loads(found["record"]["value"]["text"])["id"], found["record"]["offset"]) == (ids[1], 1)
    verdicts = {each["check"]: (each["result"], each["reason"]) for each in found["verdicts"]}
    assert verdicts == {"positive": ("FAIL", "negative"), "twice_at_most": ("PASS", None)}
    assert (found["status"]["status"], found["searching"]) == ("FAILED", {})
    assert api.get("statuses", application=job.name)["statuses"][0]["id"] == ids[1]

    waiting, absent = (api.get("journey", application=job.name, id=id) for id in ("waiting", "é"))
    assert (waiting["record"]["offset"], waiting["status"], waiting["verdicts"]) == (400, None, [])
    assert (absent["record"], absent["status"], absent["searching"]) == (None, None, {})
    monkeypatch.setattr(searching, "SECONDS_PER_REQUEST", 0)  # each request then reads four offsets of a topic
    first = api.get("journey", application=job.name, id=ids[390])
    assert (first["record"], first["searching"][job.name]) == (None, pytest.approx(4 / 401))
    assert [api.get("journey", application=job.name, id=ids[390])["record"] for _ in range(2)][1]["offset"] == 390
    assert api.refusal("journey", application="no body", id="a")[0] == 404


def test_a_journey_finds_a_record_whose_schema_id_is_in_a_header(api, job, registry):
    produce_with_serializers(job.address, registry.url, job.name, [("a", payment("p"))], True, PAYMENT)
    assert json.loads(api.get("journey", application=job.name, id="p")["record"]["value"]["text"])["id"] == "p"


def test_letters_are_redriven_once(api, job, monkeypatch):
    def redrive(places, **headers):
        return api.http.post("/api/redrive", params={"topic": job.letters}, json={"places": places}, headers=headers)

    def waiting():
        return api.get("waiting-letters", topic=job.letters)

    job.reject(b"a", b"\xffb", b"c", b"d")
    assert api.get("letter", topic=job.letters, partition=0, offset=1)["value"]["text"] == "ff62"
    assert api.refusal("letter", topic=job.letters, partition=0, offset=4)[0] == 404
    assert "not a dead-letter topic" in api.refusal("letters", topic=job.status)[1]
    assert redrive([[0, 0]], origin="http://localhost:1").status_code == 403
    assert redrive([]).status_code == redrive([[-1, 0]]).status_code == 400

    assert redrive([[0, 1]]).json() == {"sent": 1}
    monkeypatch.setattr(dead_letters, "MOST_REDRIVEN", 2)
    assert waiting() == {"places": [[0, 0], [0, 2]], "reasons": {"undecodable": 2}, "has_more": True}
    assert redrive([[0, 1], *waiting()["places"]]).json() == {"sent": 2}
    assert [message.value() for message in consume(job.address, job.name)[0]] == [b"\xffb", b"a", b"c"]
    assert [each["redriven"] for each in api.get("letters", topic=job.letters)["letters"]] == [False, True, True, True]
    (counted,) = (each for each in api.get("dead-letter-topics")["topics"] if each["topic"] == job.letters)
    assert (counted["waiting"], counted["redriven"], counted["reasons"]) == (1, 3, {"undecodable": 1})


def test_quality_keeps_each_expectations_history_and_last_failure(api, job):
    def batch(mean):
        result = {"expectation": "expect_mean", "detail": "amount", "severity": "critical", "success": mean < 5}
        result |= {"configuration": "{}", "result": json.dumps({"observed_value": mean})}
        results = [result, result | {"detail": "always fails", "success": False}]
        return "c", {"check": "c", "suite": "s", "success": False, "records": 10, "results": results}

    def expectation():
        return next(suite["expectations"][0] for suite in api.get("quality")["suites"] if suite["topic"] == topic)

    topic = f"{job.name}-quality"
    job.write(topic, quality.SCHEMA, map(batch, [1, 7.5, 2]))
    assert expectation()["history"] == [True, False, True]
    job.send(topic, [("c", "junk"), ("c", None)] * 4)
    job.write(topic, quality.SCHEMA, map(batch, [2] * quality.BATCHES))
    found = expectation()
    assert found["history"] == [True] * quality.BATCHES
    assert (found["latest"]["observed"], found["last_failure"]["observed"]) == ("2", "7.5")


def test_an_error_too_old_to_follow_is_listed_with_a_warning(api, local_job, monkeypatch):
    job = local_job(Positive()).pay(payment("erred", 0))
    assert not api.get("statuses", application=job.name, result="ERROR")["unsure"]
    monkeypatch.setattr(outcomes, "KEPT_MS", -60_000)
    assert api.get("statuses", application=job.name, result="ERROR")["unsure"]


@pytest.mark.parametrize("junk", [[], [(None, None), ("a", "junk"), (b"\xff", b"\0\0\0\0\1\2")] * 2])
def test_topics_that_hold_nothing_or_junk_give_empty_pages(api, job, junk):
    for topic in (job.name, job.status, job.verdicts, job.letters, own_topic(job.name, "answers")):
        job.send(topic, [(key or "k", value) for key, value in junk])
    assert api.get("application", name=job.name)["reasons"] == []
    assert api.get("statuses", application=job.name, result="FAIL", check="c", reason="r")["statuses"] == []
    assert api.get("journey", application=job.name, id="a")["status"] is None
    assert api.get("shadows", application=job.name)["checks"] == []
    assert api.get("queue", application=job.name)["records"] == []
    assert api.get("errors", application=job.name)["errors"] == []
    assert api.get("letters", topic=job.letters)["letters"] == []
    assert api.get("records", topic=job.status, text="absent")["records"] == []
