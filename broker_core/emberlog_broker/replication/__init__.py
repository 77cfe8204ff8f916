"""The partitions that this broker hosts, and how they are copied between brokers.

A `Partition` is one log in one role: leader, follower, or candidate while there is no leader. A follower's `Fetcher`
copies from the leader's `FetchSession`. A record is committed once the high watermark has passed it.
A leader serves only while it holds its lease, which ends before its session with ZooKeeper can.
The two kinds of `Controller`, `solo` and `clustered`, are here because they open and close logs as metadata changes.
"""
