"""Looks after a running cluster: its topics, groups, users and ACLs, its health, and where its replicas lie."""
