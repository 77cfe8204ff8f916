"""A running App's metrics and readiness."""
