"""A topic as a connector's source or sink."""
