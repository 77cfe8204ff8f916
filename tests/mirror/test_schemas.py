import json
from contextlib import ExitStack, closing
from dataclasses import replace

import msgspec
import pytest

from emberlog.mirror.route import MirrorError, Route
from emberlog.mirror.schemas import SchemaCopier
from emberlog_common.kafka.connection import Connection
from emberlog_registry.client import RegistryClient, RegistryError
from emberlog_registry.model import Reference
from emberlog_registry.server import RegistryThread
from tests.manual.pages import find
from tests.manual.reader import lines_of
from tests.support.avro import record
from tests.support.mirroring import SETTINGS, Pair
from tests.support.requests import start_broker

MONEY, PAYMENT = json.dumps(record("Money", cents="long")), json.dumps(record("Payment", amount="Money"))


@pytest.fixture
def pair(tmp_path):
    with ExitStack() as running:
        brokers = [running.enter_context(start_broker(tmp_path / name, SETTINGS)) for name in ("old", "new")]
        pair = Pair(*(broker.address for broker in brokers), "payments")
        for side in (pair.old, pair.new):
            served = running.enter_context(RegistryThread(Connection(side.address)))
            side.url, side.registry = served.url, running.enter_context(RegistryClient(served.connection))
        pair.command += ("--from-registry", pair.old.url, "--registry-url", pair.new.url)
        pair.old.create()
        yield pair


def test_schemas_keep_their_ids_versions_references_deletions_and_levels(pair):
    old, new = pair.old.registry, pair.new.registry
    old.set_compatibility("NONE", "z-money")
    ids = [old.register("z-money", text) for text in ('"int"', MONEY)]
    ids.append(old.register("payments-value", PAYMENT, references=[Reference("Money", "z-money", 2)]))
    ids.append(old.register("notes-value", '{"type": "string"}', "JSON"))
    pair.mirror("--once")
    old.delete("z-money", 1)
    old.register(":.staging:notes-value", 'syntax = "proto3"; message Note {}', "PROTOBUF")
    assert set(pair.differences()) == {
        "version 1 of the subject z-money is deleted on only one side",
        "version 1 of the subject :.staging:notes-value is missing",
    }
    with pytest.raises(RegistryError):  # it would take an id that the source may still give
        new.register("other-value", '"bytes"')

    pair.mirror("--cut-over")
    assert pair.mirror("--compare") == "Both sides are equal\n"
    assert [new.resolve(each) for each in ids] == [old.resolve(each) for each in ids]
    assert new.version(":.staging:notes-value", 1) == old.version(":.staging:notes-value", 1)
    assert (new.versions("z-money"), new.config("z-money")["compatibilityLevel"]) == ([2], "NONE")
    assert new.register("other-value", '"bytes"') > max(ids)


def test_an_id_that_means_another_schema_here_stops_the_mirror_before_any_record(pair):
    pair.old.registry.register("payments-value", MONEY)
    pair.new.registry.register("other-value", '"int"')
    assert "version 1 of the subject payments-value can't be copied with its id 1" in pair.failure("--once")
    assert "payments" not in pair.new.run("topic", "list")
    assert pair.new.registry.register("still-open", '"long"') == 2


def test_the_same_id_and_version_with_another_text_is_a_clash_even_if_it_is_deleted(pair):
    clash = "version 1 of the subject T-value is another schema on the source"
    for side, text in ((pair.old, MONEY), (pair.new, '"int"')):
        side.registry.register("payments-value", text)
    assert clash in pair.differences()
    for side in (pair.old, pair.new):
        side.registry.delete("payments-value")
    assert pair.failure("--once").replace(pair.topic, "T") == clash


def test_another_registrys_layout_is_no_difference(pair, monkeypatch):
    def as_written(client, subject, *arguments, **options):
        found = version(client, subject, *arguments, **options)
        is_source = client._connection.registry_url == pair.old.url
        return replace(found, source=msgspec.structs.replace(found.source, text=texts[subject])) if is_source else found

    old, version = pair.old.registry, RegistryClient.version
    texts = {
        "money": 'syntax = "proto3"; package shop; message Money { int64 cents = 1; }',
        "payments-value": 'syntax = "proto3"; package shop; import "money.proto"; message Pay { Money amount = 1; }',
    }
    old.register("money", texts["money"], "PROTOBUF")
    old.register("payments-value", texts["payments-value"], "PROTOBUF", [Reference("money.proto", "money", 1)])
    monkeypatch.setattr(RegistryClient, "version", as_written)
    pair.mirror("--once")
    assert pair.new.registry.version("money", 1).text != texts["money"]
    assert pair.mirror("--compare") == "Both sides are equal\n"


def test_a_version_that_the_source_deleted_for_good_is_told_and_not_taken_for_its_successor(pair):
    old, warnings = pair.old.registry, []
    old.set_compatibility("NONE")
    for text in ('"int"', '"long"'):
        old.register("payments-value", text)
    with closing(SchemaCopier(Route(*(Connection("", side.url) for side in (pair.old, pair.new))))) as copier:
        copier.copy(warnings.append)
        for permanent in (False, True):
            old.delete("payments-value", 2, permanent=permanent)
        copier.copy(warnings.append)
        assert warnings == ["version 2 of the subject payments-value is not on the source, and stays here"]
        old.register("payments-value", MONEY)
        with pytest.raises(MirrorError, match="already has another id"):
            copier.copy(warnings.append)


def test_the_sources_registry_under_another_name_is_refused_and_stays_open(pair):
    pair.old.registry.register("payments-value", MONEY)
    refusal = pair.failure("--once", "--registry-url", pair.old.url.replace("127.0.0.1", "localhost"))
    assert refusal == "--from-registry names the registry that it would be copied to"
    assert pair.old.registry.mode() == "READWRITE"


def test_the_pages_steps_move_a_whole_cluster(pair, monkeypatch):
    pair.old.registry.register("payments-value", MONEY)
    pair.old.write("a", "b")
    pair.old.commit("readers", 1)
    monkeypatch.setenv("EMBERLOG_REGISTRY_URL", pair.new.url)
    steps = find("apache-kafka", "--cut-over").text.replace("kafka:9092", pair.old.address)
    follow, *others = (words[1:] for words in lines_of(steps.replace("http://registry:8081", pair.old.url)))
    printed = [pair.new.run(*words) for words in ([*follow, "--once"], *others)]
    assert printed[-2:] == ["Cut over: payments\n", "Both sides are equal\n"]
    assert (pair.new.values(), pair.new.position("readers")) == ({0: "a", 1: "b"}, 1)
    assert pair.new.registry.subjects() == ["payments-value"]
