"""Serves HTTP for the registry, the console, users' services and metrics, with the same TLS and logins on each."""
