"""Looks after a running cluster: its topics, groups, users and ACLs, its health, and where its replicas lie."""

import lazy_loader

# Each module loads on first use, so that the command line starts without a Kafka client.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
