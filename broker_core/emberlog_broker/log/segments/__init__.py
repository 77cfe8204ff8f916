"""A segment is one `.log` file of record batches, with its offset, time and transaction indexes."""
