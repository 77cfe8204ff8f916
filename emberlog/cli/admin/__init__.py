"""The commands that look after a cluster: its topics, groups, replicas, users, ACLs and backups."""
