"""Partitions on disk, in Kafka's format. Nothing here knows of sockets or an event loop.

A data directory holds one log for each partition, and a log is a row of segments. One thread owns all the logs.
Slow work is handed back to that thread's caller as `Steps`, to be run elsewhere.
"""
