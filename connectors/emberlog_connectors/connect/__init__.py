"""Runs a connector: rows go from a source to a sink, a micro-batch at a time, under a checkpoint."""
