"""These hold a group's membership, its offsets and their stored form. They are given the time, and do no I/O."""
