"""Data contracts as validators: the CEL conditions of a registered schema, run by confluent-kafka's executors."""
