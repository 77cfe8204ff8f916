"""docs/reference/compatibility.md says what is so. These need no peer, so they run with the fast tests."""

import re

from emberlog_broker.server.handler import HANDLERS
from tests.manual.pages import PATHS
from tests.peers.known_differences import KNOWN
from tests.support.wire import Wire

PAGE = PATHS["compatibility"].read_text()


def test_the_table_of_apis_is_what_the_broker_advertises(broker):
    with Wire(broker.address) as wire:
        apis = wire.call("api_versions", 0, {}).api_keys
    advertised = [
        (
            str(api.api_key),
            HANDLERS[api.api_key].api.name.title().replace("_", ""),
            f"{api.min_version}-{api.max_version}" if api.min_version < api.max_version else str(api.min_version),
        )
        for api in apis
    ]
    assert re.findall(r"^\| (\d+) \| (\w+) \| ([\d-]+) \|", PAGE, re.MULTILINE) == advertised


def test_every_excused_difference_is_in_the_table():
    assert [subject for subject in KNOWN if f"\n| {subject} |" not in PAGE] == []
