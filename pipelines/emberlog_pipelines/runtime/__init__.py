"""Runs a planned validation: on Spark under a checkpoint, or in this process for tests and backtests."""
