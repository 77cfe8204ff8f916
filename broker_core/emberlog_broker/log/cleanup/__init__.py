"""Retention deletes a log's oldest segments, and compaction rewrites them to keep each key's latest record."""
