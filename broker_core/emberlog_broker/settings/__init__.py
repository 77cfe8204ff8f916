"""The settings of brokers and topics, under Kafka's names.

Each table declares its settings' types and defaults. `BrokerSettings` finds the value that counts, and never changes:
a dynamic setting makes a new one. Only the topics' defaults and the limits on connections are dynamic.
"""
