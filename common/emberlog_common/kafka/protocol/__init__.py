"""The message codec: Kafka's requests and responses, and Emberlog's own, to and from bytes."""
