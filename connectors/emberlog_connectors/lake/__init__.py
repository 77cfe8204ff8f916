"""Analytical files as a connector's sink."""
