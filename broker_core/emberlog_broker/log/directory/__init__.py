"""A data directory is written by the one process that holds its lock. Anybody may read it through `offline`."""
