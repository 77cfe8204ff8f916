"""Every broker setting that has an effect."""

from collections.abc import Iterator
from dataclasses import replace

from emberlog_broker.settings.security_table import SECURITY_SETTINGS
from emberlog_broker.settings.setting import INT_MAX, Setting
from emberlog_broker.settings.topic_table import BROKER_SYNONYMS, TOPIC_SETTINGS

MAX_PARTITIONS_PER_REQUEST = 10_000
_MIB = 2**20

_IDENTITY = (
    Setting("node.id", "int", 1, "This broker's id.", 0),
    Setting("broker.id", "int", None, "The older name of node.id.", -1),
    Setting("broker.rack", "string", None, "Told to clients, and used to spread replicas."),
    Setting("log.dirs", "list", ("emberlog-data",), "The data directory."),
    Setting("log.dir", "list", None, "Stands in for log.dirs."),
)

_NETWORK = (
    Setting("listeners", "list", ("PLAINTEXT://127.0.0.1:9092",), "Where to listen, as NAME://HOST:PORT."),
    Setting("advertised.listeners", "list", None, "The addresses that clients are told, if they differ."),
    Setting("listener.security.protocol.map", "list", None, "NAME:PROTOCOL for each listener with its own name."),
    Setting("controller.listener.names", "list", None, "Listeners to leave out: there is no KRaft controller."),
    Setting("socket.send.buffer.bytes", "int", -1, "SO_SNDBUF; -1 lets the system tune it.", -1),
    Setting("socket.receive.buffer.bytes", "int", -1, "SO_RCVBUF; -1 lets the system tune it.", -1),
    Setting("num.io.threads", "int", 8, "Threads for fsync, cold reads and other slow disk work.", 1),
)

_LIMITS = (
    Setting("socket.request.max.bytes", "int", 100 * _MIB, "The largest request.", 1),
    Setting("queued.max.request.bytes", "long", 512 * _MIB, "Bytes buffered for all connections; -1 is unlimited."),
    Setting("message.max.decompressed.bytes", "int", 128 * _MIB, "The largest decompressed batch.", 1, 128 * _MIB),
    Setting("fetch.max.bytes", "int", 55 * _MIB, "The most record bytes in one Fetch answer.", 1024, 1024 * _MIB),
    Setting("max.incremental.fetch.session.cache.slots", "int", 1000, "The most fetch sessions.", 0),
    Setting("max.connections", "int", INT_MAX, "Open connections; also held to half the descriptors.", 0, dynamic=True),
    Setting("max.connections.per.ip", "int", INT_MAX, "Open connections from one address.", 0, dynamic=True),
    Setting("connections.max.idle.ms", "long", 600_000, "How long a silent connection is kept; -1 is for ever."),
)

_TOPICS = (
    Setting("auto.create.topics.enable", "boolean", True, "Create a topic when a client first asks for it."),
    Setting("delete.topic.enable", "boolean", True, "Allow topics to be deleted."),
    Setting("num.partitions", "int", 1, "Partitions of a topic that names no count.", 1, MAX_PARTITIONS_PER_REQUEST),
    Setting("default.replication.factor", "int", 1, "Replicas of a topic that names no count.", 1),
)

_CLUSTER = (
    Setting("zookeeper.connect", "string", None, "HOST:PORT,...[/PATH] of ZooKeeper; without it, a single broker."),
    Setting("zookeeper.session.timeout.ms", "int", 6000, "How long a silent broker keeps its place.", 100),
    Setting("zookeeper.connection.timeout.ms", "int", 18_000, "How long a starting broker waits for ZooKeeper.", 1),
    Setting("inter.broker.listener.name", "string", None, "The listener for other brokers; by default the first."),
    Setting("replica.lag.time.max.ms", "long", 30_000, "How long a follower may lag and stay in sync.", 1),
    Setting("replica.socket.timeout.ms", "int", 30_000, "How long a follower waits for a silent leader.", 1),
    Setting("controlled.shutdown.enable", "boolean", True, "Hand over leadership before stopping."),
    Setting("auto.leader.rebalance.enable", "boolean", True, "Give leadership back to preferred replicas."),
    Setting("leader.imbalance.check.interval.seconds", "long", 300, "How often that is done.", 1),
)

_UPKEEP = (
    Setting("log.retention.check.interval.ms", "long", 300_000, "How often retention is applied.", 1),
    Setting("log.flush.offset.checkpoint.interval.ms", "int", 60_000, "How often recovery points are saved.", 0),
    Setting("log.scrub.bytes.per.second", "long", 4 * _MIB, "How fast stored records are checked. 0 is never.", 0),
    Setting("log.scrub.interval.ms", "long", 86_400_000, "The rest between two checks of all of them.", 1),
    Setting("log.cleaner.enable", "boolean", True, "Compact the topics that ask for it."),
    Setting("log.cleaner.backoff.ms", "long", 15_000, "The cleaner's rest when it finds nothing to do.", 0),
    Setting("log.cleaner.dedupe.buffer.size", "long", 128 * _MIB, "The most memory for the cleaner's keys.", 1024),
    Setting("producer.id.expiration.ms", "int", 86_400_000, "How long a silent producer is remembered.", 1),
    Setting("producer.id.expiration.check.interval.ms", "int", 600_000, "How often producers are expired.", 1),
)

_TIERING = (
    Setting("remote.log.storage.system.enable", "boolean", False, "Let topics keep old segments in an object store."),
    Setting("remote.log.storage.url", "string", None, "That store: s3://BUCKET[/PREFIX] or file:///FOLDER."),
    Setting("remote.log.manager.task.interval.ms", "long", 30_000, "How often a leader uploads and expires.", 1),
)

_GROUPS = (
    Setting("group.initial.rebalance.delay.ms", "int", 3000, "How long an empty group waits for more members.", 0),
    Setting("group.min.session.timeout.ms", "int", 6000, "The shortest session that a member may ask for.", 1),
    Setting("group.max.session.timeout.ms", "int", 1_800_000, "The longest session that a member may ask for.", 1),
    Setting("group.max.size", "int", INT_MAX, "The most members in one group.", 1),
    Setting("offset.metadata.max.bytes", "int", 4096, "The longest metadata in an offset commit.", 0),
    Setting("offsets.commit.timeout.ms", "int", 5000, "How long a write to __consumer_offsets may take.", 1),
    Setting("offsets.retention.minutes", "int", 10_080, "How long unused offsets are kept.", 1),
    Setting("offsets.retention.check.interval.ms", "long", 600_000, "How often offsets are expired.", 1),
    Setting("offsets.topic.num.partitions", "int", 50, "Of __consumer_offsets.", 1, MAX_PARTITIONS_PER_REQUEST),
    Setting("offsets.topic.replication.factor", "short", 3, "Of __consumer_offsets; at most the live brokers.", 1),
    Setting("offsets.topic.segment.bytes", "int", 100 * _MIB, "The segment size of __consumer_offsets.", _MIB),
)

_TRANSACTIONS = (
    Setting("transaction.max.timeout.ms", "int", 900_000, "The longest timeout that a transaction may ask for.", 1),
    Setting("transactional.id.expiration.ms", "int", 604_800_000, "How long an idle transactional id is kept.", 1),
    Setting("transaction.abort.timed.out.transaction.cleanup.interval.ms", "int", 10_000, "Timeout check period.", 1),
    Setting("transaction.remove.expired.transaction.cleanup.interval.ms", "int", 3_600_000, "Expiry check period.", 1),
    Setting("transaction.state.log.num.partitions", "int", 50, "Partitions of __transaction_state.", 1, 10_000),
    Setting("transaction.state.log.replication.factor", "short", 3, "Its replicas, at most one for each broker.", 1),
    Setting("transaction.state.log.min.isr", "int", 2, "Its min.insync.replicas.", 1),
    Setting("transaction.state.log.segment.bytes", "int", 100 * _MIB, "Its segment.bytes.", _MIB),
)

_METRICS = (
    Setting("metrics.listener", "string", None, "HOST:PORT of the metrics and health routes."),
    Setting("metrics.tls.cert", "string", None, "Their certificate, for HTTPS."),
    Setting("metrics.tls.key", "string", None, "Its private key."),
    Setting("metrics.credentials", "string", None, "Who may read them: a file from `emberlog passwd`."),
    Setting("metrics.allowed.hosts", "list", None, "More names by which they may be reached."),
)


def _topic_defaults() -> Iterator[Setting]:
    """As in Kafka, the strongest synonym is the dynamic one, and the weakest holds the default."""
    for topic_name, synonyms in BROKER_SYNONYMS.items():
        setting, names = TOPIC_SETTINGS[topic_name], list(synonyms)
        for name, factor in synonyms.items():
            default = setting.default if factor == 1 else setting.default // factor
            yield replace(
                setting,
                name=name,
                type=setting.type if factor == 1 else "int",
                default=default if name == names[-1] else None,
                doc=f"The default for a topic's {topic_name}.",
                dynamic=name == names[0],
            )


_TABLES = (_IDENTITY, _NETWORK, _LIMITS, _TOPICS, _CLUSTER, _UPKEEP, _TIERING, _GROUPS, _TRANSACTIONS, _METRICS)
BROKER_SETTINGS = {
    setting.name: setting for table in (*_TABLES, SECURITY_SETTINGS, _topic_defaults()) for setting in table
}
