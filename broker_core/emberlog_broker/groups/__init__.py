"""Consumer groups (the classic protocol) and their committed offsets.

A shard serves the groups of one partition of `__consumer_offsets` that this broker leads. Its ledger is what that
partition's records say, held in memory. An answer that was read from the ledger waits until the log has committed it.
"""
