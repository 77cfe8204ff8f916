from . import access, client, cluster, groups, placement, topics

__all__ = ["access", "client", "cluster", "groups", "placement", "topics"]
