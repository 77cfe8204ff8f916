"""The commands that write, read and erase records and their schemas."""
