"""What this broker knows of the cluster at this moment. Every part reads it, and only the controller changes it."""

from collections.abc import Callable, Mapping

from emberlog_broker.metadata.machines.image import BrokerConfigs, Image
from emberlog_broker.metadata.store import ALL_BROKERS
from emberlog_broker.metadata.topics import BrokerNode, TopicCache
from emberlog_broker.settings.listeners import Endpoint, peer_listener
from emberlog_broker.settings.resolution import BrokerSettings


class MetadataCache:
    def __init__(self, settings: BrokerSettings, cluster_id: str, advertised: Mapping[str, Endpoint]) -> None:
        self.node_id: int = settings["node.id"]
        self.settings = settings  # replaced whenever a dynamic setting changes
        self.advertised, self.peer_listener = advertised, peer_listener(settings, advertised)
        self.image = Image(cluster_id)
        self.topics = TopicCache()  # a topic enters once its logs here are open, so this may lag behind the image
        self.image_watchers: list[Callable[[Image, Image], object]] = []  # in a cluster, given the old and the new

    @property
    def live_brokers(self) -> list[int]:
        return sorted(self.image.active)

    @property
    def controller_id(self) -> int:
        """Clients send their changes there. Between controllers, this broker does as well as any."""
        return self.image.controller_id if self.image.is_serving(self.image.controller_id) else self.node_id

    def registered_node(self, node_id: int, listener: str) -> BrokerNode | None:
        """Returns a broker, running or not, as the clients of one listener reach it."""
        broker = self.image.brokers.get(node_id)
        if broker is None or listener not in broker.endpoints:
            return None
        return BrokerNode(node_id, *broker.endpoints[listener], broker.rack)

    def serving_node(self, node_id: int, listener: str) -> BrokerNode | None:
        return self.registered_node(node_id, listener) if self.image.is_serving(node_id) else None

    def serving_nodes(self, listener: str) -> list[BrokerNode]:
        return [node for node_id in sorted(self.image.brokers) if (node := self.serving_node(node_id, listener))]

    def peer(self, node_id: int) -> BrokerNode | None:
        """Returns a running broker, as the other brokers reach it."""
        return self.registered_node(node_id, self.peer_listener) if self.image.has_session(node_id) else None

    def settings_with(self, configs: BrokerConfigs) -> BrokerSettings:
        return self.settings.with_dynamic(configs.get(str(self.node_id), {}), configs.get(ALL_BROKERS, {}))
