"""The cluster's brokers, topics, dynamic settings, users and ACLs, and the two stores that keep them.

An `Image` is all of the metadata at one revision, and never changes. The `MetadataCache` is what this broker knows now.
Every change goes through a `Controller`, which checks it and stores it before it takes effect.
A single broker stores its metadata in its data directory, and a cluster stores it in ZooKeeper.
"""
