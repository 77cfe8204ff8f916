import pytest

from emberlog_broker.security.access import NO_ACCESS, Authorizer
from emberlog_broker.security.listener import PrincipalRules
from emberlog_common.errors import SettingError
from emberlog_common.kafka.acls import MATCH, Acl, AclFilter, Operation, Pattern, Permission, Resource
from emberlog_common.kafka.protocol.errors import ProtocolError
from emberlog_common.kafka.scram import HASHES, Credential, new_salt

READ, WRITE, DESCRIBE, TOPIC = Operation.READ, Operation.WRITE, Operation.DESCRIBE, Resource.TOPIC


def allow(name="orders", operation=READ, who="User:ann", host="*", resource=TOPIC, permission=Permission.ALLOW):
    """A name that ends in ... is a prefix."""
    pattern = Pattern.PREFIXED if name.endswith("...") else Pattern.LITERAL
    return Acl.checked(resource, name.removesuffix("..."), pattern, who, host, operation, permission)


def deny(*arguments, **options):
    return allow(*arguments, **options, permission=Permission.DENY)


def may(acls, operation=READ, **options):
    return Authorizer(acls, **options).allows("User:ann", "10.0.0.1", operation, TOPIC, "orders")


@pytest.mark.parametrize(
    ("acls", "expected"),
    [
        ([], False),
        ([allow()], True),
        ([allow("order")], False),
        ([allow("order...")], True),
        ([allow("orders...")], True),
        ([allow("orders-...")], False),
        ([allow("*")], True),
        ([allow("*...")], False),
        ([allow(resource=Resource.GROUP)], False),
        ([allow(who="User:bob")], False),
        ([allow(who="User:*")], True),
        ([allow(host="10.0.0.1")], True),
        ([allow(host="::ffff:10.0.0.1")], True),
        ([allow(host="10.0.0.2")], False),
        ([allow(operation=WRITE)], False),
        ([allow(operation=Operation.ALL)], True),
        ([allow(), deny("o...")], False),
        ([allow(), deny("*", Operation.ALL, "User:*")], False),
        ([allow(), deny(host="10.0.0.2")], True),
        ([allow(), deny(operation=DESCRIBE)], True),
    ],
)
def test_a_request_needs_an_allow_and_no_deny(acls, expected):
    assert may(acls) == may(acls[::-1]) == expected


def test_allows_imply_describing_and_denies_imply_nothing():
    implying = {operation.label for operation in Operation if may([allow(operation=operation)], DESCRIBE)}
    assert implying == {"All", "Read", "Write", "Delete", "Alter", "Describe"}
    assert may([allow(operation=Operation.ALTER_CONFIGS)], Operation.DESCRIBE_CONFIGS)
    assert may([allow(operation=DESCRIBE), deny()], DESCRIBE)


def test_super_users_and_resources_that_no_acl_covers():
    assert may([deny()], super_users=["User:ann"])
    assert may([allow("other")], open_without_acls=True)
    assert not may([allow("ord...", who="User:bob")], open_without_acls=True)


@pytest.mark.parametrize(
    ("acls", "expected"),
    [([], False), ([allow("a...")], True), ([allow("a..."), deny("a")], True), ([allow("ab"), deny("a...")], False)],
)
def test_a_right_on_some_topic(acls, expected):
    assert Authorizer(acls).allows_some("User:ann", "::1", READ, TOPIC) == expected


def test_a_filter_finds_by_name_or_by_effect():
    acls = [allow(), allow("ord..."), allow("*"), allow("other")]
    assert list(filter(AclFilter(name="orders").matches, acls)) == acls[:1]
    assert list(filter(AclFilter(name="orders", pattern=MATCH).matches, acls)) == acls[:3]
    assert AclFilter(host="0:0:0:0:0:0:0:1").checked().matches(allow(host="::1"))


@pytest.mark.parametrize(
    "slip",
    [{"who": "ann"}, {"host": "example.com"}, {"name": ""}, {"name": "x" * 1001}, {"operation": 1}, {"resource": 4}],
)
def test_an_acl_that_could_never_apply_is_refused(slip):
    with pytest.raises(ProtocolError):
        allow(**slip)


def test_the_store_takes_as_many_as_the_docs_say_and_refuses_far_more():
    acls = [allow(f"payments-of-team-{number}", who=f"User:service-{number}") for number in range(20_000)]
    credentials = tuple(Credential.of(m, 8192, new_salt(), bytes(int(m[-3:]) // 8)) for m in HASHES)
    assert NO_ACCESS.with_acls(acls[:10_000]).encode()
    assert NO_ACCESS.with_users({f"service-{number}": credentials for number in range(1900)}).encode()
    with pytest.raises(ProtocolError, match="more than 800,000 bytes"):
        NO_ACCESS.with_acls(acls).encode()


@pytest.mark.parametrize(
    ("rules", "name"),
    [
        ("DEFAULT", "CN=Ann,O=Shop"),
        ("RULE:CN=([^,]+).*/$1/L", "ann"),
        (r"RULE:CN=Bob/x/, RULE:^CN=(.*?),O=(.*)$/$1\/$2/U,DEFAULT", "ANN/SHOP"),
        ("RULE:CN=Ann/part/", None),
    ],
)
def test_the_first_rule_that_matches_the_whole_subject_names_the_user(rules, name):
    assert PrincipalRules(rules).name_of("CN=Ann,O=Shop") == name


@pytest.mark.parametrize("rules", ["", "RULE:(/x/", "RULE:a/$1/", "DEFAULT,other"])
def test_a_bad_rule_is_refused(rules):
    with pytest.raises(SettingError, match=r"ssl\.principal\.mapping\.rules"):
        PrincipalRules(rules)
