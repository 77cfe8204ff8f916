"""Kafka's wire protocol: message codecs, connections and one handler module per API."""
