"""Every API, in every version, refuses a client that has not logged in or that lacks one right."""

import logging
import random
import uuid

import pytest

from emberlog_broker.server.handler import HANDLERS, handles
from emberlog_common.kafka.acls import CLUSTER_NAME, Acl, Pattern, Permission, Resource
from emberlog_common.kafka.protocol.errors import ErrorCode
from tests.broker.security.rights_table import BEFORE_LOGIN, ROWS, Row
from tests.broker.security.world import World
from tests.support.messages import random_message
from tests.support.secured import OPERATIONS, SecuredBroker
from tests.support.wire import Wire

REFUSALS = {
    Resource.TOPIC: ErrorCode.topic_authorization_failed,
    Resource.GROUP: ErrorCode.group_authorization_failed,
    Resource.CLUSTER: ErrorCode.cluster_authorization_failed,
    Resource.TRANSACTIONAL_ID: ErrorCode.transactional_id_authorization_failed,
}


@pytest.fixture(scope="module")
def own(tmp_path_factory):
    with SecuredBroker(tmp_path_factory.mktemp("rights")) as secured:
        secured.add_user("ann")
        with secured.wire("admin", "SASL_PLAINTEXT") as admin, secured.wire("ann", "SASL_PLAINTEXT") as ann:
            yield secured, admin, ann


def served(row):
    (handler,) = (handler for handler in HANDLERS.values() if handler.api.name == row.api)
    return handler.api, [v for v in range(handler.min_version, handler.max_version + 1) if v in row.versions]


def acl(world, right, permission):
    operation, kind, name = [*right.split(), "name"][:3]
    name = CLUSTER_NAME if kind == "cluster" else getattr(world, name, name)
    return Acl(Resource[kind.upper()], name, Pattern.LITERAL, "User:ann", "*", OPERATIONS[operation], permission)


def error_codes(message):
    if isinstance(message, list | tuple):
        return {code for item in message for code in error_codes(item)}
    fields = getattr(message, "__dict__", {})
    own_codes = {value for name, value in fields.items() if name in ("error_code", "partition_error_code") and value}
    return own_codes | error_codes(list(fields.values())) if fields else set()


def test_every_version_of_every_advertised_api_has_a_row(own):
    advertised = own[1].call("api_versions", 0, {}).api_keys
    wanted = {
        (HANDLERS[api.api_key].api.name, version)
        for api in advertised
        for version in range(HANDLERS[api.api_key].min_version, api.max_version + 1)
    }
    assert wanted == {(row.api, version) for row in ROWS for version in served(row)[1]}


def test_an_api_cannot_be_declared_without_its_rights():
    with pytest.raises(TypeError, match="needs"):
        handles("vote", 0, 0)


@pytest.mark.parametrize("row", ROWS, ids=lambda row: f"{row.api}: {row.rights}")
def test_each_right_is_needed_and_together_they_are_enough(own, row):
    secured, admin, ann = own
    world = World(secured, admin, f"w{uuid.uuid4().hex}")
    (api, versions), request = served(row), row.request(world)
    rights = [right.split("|") for right in row.rights.split(",") if right]

    def grant(*acls):
        secured.alter(lambda access: access.with_acls(acls))
        return world.state()

    before = world.state()
    for version in () if row.api in BEFORE_LOGIN else versions:
        with Wire(secured.addresses["SASL_PLAINTEXT"]) as stranger:
            stranger.send(api, version, request)
            assert stranger.is_closed()
    assert world.state() == before

    everything = [acl(world, f"All {kind.name.lower()} *", Permission.ALLOW) for kind in REFUSALS]
    for alternatives in rights:
        denies = [acl(world, right, Permission.DENY) for right in alternatives]
        before = grant(*everything, *denies)
        for version in versions:
            answer = ann.call(api, version, request)
            if row.lists:
                assert f"'{world.name}'" not in repr(answer)
            else:
                assert error_codes(answer) == {REFUSALS[denies[0].resource]}, (version, answer)
        assert world.state() == before

    before = grant(*(acl(world, alternatives[0], Permission.ALLOW) for alternatives in rights))
    answer = ann.call(api, versions[0] if row.api == "join_group" else versions[-1], request)
    assert not error_codes(answer) & set(REFUSALS.values()), answer
    assert not row.lists or f"'{world.name}'" in repr(answer)
    assert not row.changes or world.state() != before, answer


def test_no_nonsense_from_a_client_with_some_rights_makes_a_guard_fail(own, caplog):
    (secured, _, ann), rng = own, random.Random(2028)
    secured.allow("ann", "Read Write Describe", topic="own", group="own", transactional_id="own")
    for api, versions in (served(Row(name, "", None)) for name in sorted({row.api for row in ROWS})):
        for version in () if api.name in ("join_group", "sync_group") else versions:  # those may rightly wait
            for _ in range(4):
                request = random_message(
                    api.request(version).fields, rng, ("", "own", "other", "é" * 16_000), range(-1, 5)
                )
                ann.call(api, version, request | {"fetch": {"max_wait": 1}, "produce": {"acks": 1}}.get(api.name, {}))
    assert [record for record in caplog.records if record.levelno >= logging.WARNING] == []


def test_a_brokers_own_right_shows_it_the_ends_that_lag_is_counted_from(own):
    secured, admin, ann = own
    world, (row,) = World(secured, admin, f"w{uuid.uuid4().hex}"), (row for row in ROWS if row.api == "list_offsets")
    secured.alter(lambda access: access.with_acls([acl(world, "ClusterAction cluster", Permission.ALLOW)]))
    (end,) = ann.call("list_offsets", 6, row.request(world)).topics[0].partitions
    assert (end.error_code, end.offset > 0) == (0, True)
