"""Parses cells as ids, numbers and times, by the conventions that their whole table shows."""
