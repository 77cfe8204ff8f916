"""These decide what a leader, a follower and a candidate do next. They are given the time, and do no I/O."""
