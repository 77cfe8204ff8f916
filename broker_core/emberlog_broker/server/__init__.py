"""Assembles a broker, runs it, and serves Kafka's protocol from it.

`running` starts a `Broker` and its `Network`. Each `ClientConnection` cuts requests from its inbox, passes them to
their handlers in order, and sends the answers from its outbox. A handler declares the rights that it needs, and
reaches the broker through its `Context`.
"""
