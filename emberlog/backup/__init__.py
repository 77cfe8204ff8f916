"""Backups of a running broker or cluster, and restoring one. docs/guide/operations.md has the format."""
