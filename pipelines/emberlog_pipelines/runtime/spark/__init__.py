"""Runs the stages as one streaming query: a source, the operators of its shape, and a sink."""
