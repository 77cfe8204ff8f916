"""A small blocking client that deals in whole record batches. It speaks to Emberlog and to Apache Kafka."""
