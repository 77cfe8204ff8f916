"""A SQL table as a connector's source or sink."""
