"""Membership, placement, elections and reassignments are functions from one image to the next. They do no I/O."""
