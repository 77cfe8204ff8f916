"""The transaction coordinator, for Kafka's producers and for the exactly-once sink.

A shard serves the ids of one partition of `__transaction_state`, and its ledger is what that partition's records say.
A transaction ends with a decision, stored first, and then a marker in each partition that it wrote to.
Admission lets a write in only if such a marker will follow it. A hold pauses commits for a backup.
A sink is one Spark query's writer. Each attempt of its tasks is a transaction, and one commit decides them all.
"""
