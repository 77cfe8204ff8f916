import json
import random
from contextlib import suppress

import pytest

from emberlog_registry import changes, registration
from emberlog_registry.errors import NotFoundError, RegistryError, RegistryUnavailableError
from emberlog_registry.model import CompatibilityLevel, Schema
from emberlog_registry.store.records import SchemasRecord
from emberlog_registry.store.store import RegistryStore
from tests.support.registry import confluent, confluent_schema
from tests.support.schemas import MemoryLog, field, record


def schema(name):
    return Schema(json.dumps(record(field(name, default="")), separators=(",", ":")))


def register(store, subject, what):
    return store.change(lambda catalog, seq: registration.register(catalog, seq, subject, what)).id


def delete(store, subject, permanent=False):
    return store.change(lambda catalog, seq: changes.delete_subject(catalog, seq, subject, permanent=permanent))


def everything(store):
    return store.query(lambda catalog: (list(catalog.all_versions(deleted=True)), catalog.max_id))


def test_the_loser_of_a_race_takes_the_next_id_and_version():
    log = MemoryLog()
    reader = log.reader()
    slow, fast = RegistryStore(reader), RegistryStore(log.reader())
    reader.before_append.append(lambda: register(fast, "s", schema("a")))

    assert register(slow, "s", schema("b")) == 2

    versions, _ = everything(slow)
    assert [(version.number, version.schema) for version in versions] == [(1, schema("a")), (2, schema("b"))]
    assert everything(RegistryStore(log.compacted().reader())) == everything(fast) == everything(slow)


def test_the_loser_of_a_race_is_checked_against_the_winner():
    log = MemoryLog()
    reader = log.reader()
    reader.before_append.append(lambda: register(RegistryStore(log.reader()), "s", Schema('"int"')))
    with pytest.raises(RegistryError, match="incompatible"):
        register(RegistryStore(reader), "s", Schema('"string"'))


def test_a_record_that_arrives_twice_is_not_swept_away_as_a_loser():
    log = MemoryLog()
    store = RegistryStore(log.reader())
    register(store, "kept", schema("a"))
    log.records *= 2
    register(store, "s", schema("b"))
    delete(store, "s")
    delete(store, "s", permanent=True)
    assert store.query(lambda catalog: catalog.subjects()) == ["kept"]


def test_an_id_is_not_reused_after_a_permanent_delete_and_compaction():
    log = MemoryLog()
    store = RegistryStore(log.reader())
    assert register(store, "s", schema("secret")) == 1
    delete(store, "s")
    delete(store, "s", permanent=True)

    compacted = log.compacted()

    assert not any(b"secret" in one.value for one in compacted.records)
    assert register(RegistryStore(compacted.reader()), "s", schema("other")) == 2


@pytest.mark.parametrize("seed", range(30))
def test_racing_registries_agree_however_far_the_cleaner_has_come(seed):
    rng, log, given = random.Random(seed), MemoryLog(), {}
    readers = [log.reader(), log.reader()]
    stores = [RegistryStore(reader) for reader in readers]

    def act(store):
        subject, what = rng.choice("ab"), schema(rng.choice("uvwxyz"))
        with suppress(NotFoundError):
            if rng.random() < 0.5:
                assert given.setdefault(register(store, subject, what), what) == what
            else:
                delete(store, subject, permanent=rng.random() < 0.5)

    for _ in range(25):
        first = rng.randrange(2)
        readers[first].before_append[:] = [lambda first=first: act(stores[1 - first])] * rng.randrange(3)
        readers[1 - first].before_append.clear()
        act(stores[first])

    expected = everything(stores[0])
    assert everything(stores[1]) == everything(RegistryStore(log.compacted().reader())) == expected
    newest = {one.key: index for index, one in enumerate(log.records)}
    for cleaned in range(len(log.records)):
        kept = [one for index, one in enumerate(log.records) if index >= cleaned or newest[one.key] == index]
        assert everything(RegistryStore(MemoryLog(kept).reader())) == expected


def test_with_the_broker_away_it_answers_from_memory_but_never_not_found():
    log = MemoryLog()
    store = RegistryStore(log.reader())
    register(store, "s", schema("a"))
    log.down = True

    assert store.query(lambda catalog: catalog.version("s", None)).id == 1
    with pytest.raises(RegistryUnavailableError):
        store.query(lambda catalog: catalog.uses(2), immutable=True)
    with pytest.raises(RegistryUnavailableError):
        register(store, "s", schema("b"))


def test_it_carries_on_from_a_log_in_confluents_format():
    log = MemoryLog(
        [
            confluent({"keytype": "NOOP", "magic": 0}, None),
            confluent_schema("kept", 1, 7, '"int"', deleted=False),
            confluent_schema("hidden", 1, 8, '"long"'),
            confluent_schema("erased", 1, 9, '"float"'),
            confluent_schema("proto", 1, 21, 'syntax = "proto3";', schemaType="PROTOBUF"),
            confluent({"keytype": "DELETE_SUBJECT", "subject": "hidden", "magic": 0}, {"version": 1}),
            confluent({"keytype": "SCHEMA", "subject": "erased", "version": 1, "magic": 1}, None),
            confluent({"keytype": "CONFIG", "subject": None, "magic": 0}, {"compatibilityLevel": "FULL"}),
            confluent({"keytype": "CONTEXT", "magic": 0}, {"context": ".other"}),
            SchemasRecord(b"not json", b"\xff"),
        ]
    )
    store = RegistryStore(log.reader())

    assert store.query(lambda catalog: catalog.subjects()) == ["kept", "proto"]
    assert store.query(lambda catalog: catalog.subjects(deleted=True)) == ["hidden", "kept", "proto"]
    assert store.query(lambda catalog: catalog.level("kept")) is CompatibilityLevel.FULL
    assert register(store, "new", Schema('{"type":"int"}')) == 7
    assert register(store, "newer", Schema('"bytes"')) == 22
    written = log.records[-1]
    assert (
        json.loads(written.key).items() >= {"keytype": "SCHEMA", "subject": "newer", "version": 1, "magic": 1}.items()
    )
    assert json.loads(written.value) == {
        "subject": "newer",
        "version": 1,
        "id": 22,
        "guid": Schema('"bytes"').guid(),
        "schema": '"bytes"',
        "deleted": False,
    }


def test_a_record_of_a_later_format_stops_all_writes():
    log = MemoryLog()
    store = RegistryStore(log.reader())
    log.records.append(confluent({"keytype": "SCHEMA", "subject": "s", "version": 1, "magic": 2}, {"id": 1}))
    for _ in range(2):
        with pytest.raises(RegistryUnavailableError, match="upgrade"):
            register(store, "t", schema("a"))
