"""Partitions on disk, in Kafka's format. Nothing here knows of sockets or an event loop."""
