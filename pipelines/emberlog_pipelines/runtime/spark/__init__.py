"""Runs the stages as one streaming query. A checkpoint pins its shape: one source, three operators, one sink."""
