"""One partition's log appends, reads and recovers. It also remembers its leader epochs and its producers."""
