"""The commands that run servers and jobs."""
