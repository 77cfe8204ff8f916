"""Runs the brokers, the registry and the console on this machine."""
