"""Kafka's wire protocol and record batches, and the clients that speak them."""
