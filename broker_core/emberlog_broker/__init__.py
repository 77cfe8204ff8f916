"""The log and the Kafka-compatible broker. Nothing here is public, and nothing imports Spark.

Each package imports only those after it: server, monitoring, transactions, groups, replication, metadata, security,
and then settings and log. A part gets its collaborators as arguments. Only `server` knows the assembled `Broker`.
A `machines` folder holds pure state machines: they are given the time, return what is to be done, and do no I/O.
"""
