"""A connector's ends, on a cluster with logins and ACLs."""

import pyarrow as pa

from emberlog import TopicSink, TopicSource
from emberlog_common.kafka.connection import VARIABLE
from emberlog_connectors import topic as topic_source
from tests.support.connect import batch_of
from tests.support.source import read


def test_topics_are_written_and_read_with_the_client_file(secured, https_registry, log_in, user, topic, monkeypatch):
    secured.allow(user, "Create Write Read", topic=topic)
    secured.allow(user, "Write", transactional_id="emberlog-connect-", prefixed=True)
    log_in(user, https_registry.settings)
    rows, servers = pa.table({"n": [1, 2]}), {"bootstrap_servers": secured.address, "registry_url": https_registry.url}
    with TopicSink(topic, **servers).open(rows.schema) as write:
        write(batch_of(rows, owner=topic))

    monkeypatch.setattr(topic_source, "_stream", lambda _, options, **__: options)
    options = TopicSource(topic, **servers).open("archive").stream(None)
    monkeypatch.delenv(VARIABLE)  # Spark may have started before it was set
    assert secured.password(user) not in repr(options)
    del options["maxOffsetsPerTrigger"]
    assert sorted(row["value"]["n"] for row in read(**options)) == [1, 2]
